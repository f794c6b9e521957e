from . import FILES

for path, text in FILES.items():
    path.write_text(text)
