# No Grafana server is packaged by Debian or conda-forge, so tests/grafana uses Grafana's own libraries.
command -v npm >/dev/null || debian nodejs npm
grafana_packages=(@grafana/data@13.2.3 @grafana/schema@13.2.3 jsdom@26.1.0 react@19.2.0 react-dom@19.2.0 typescript@5.9.3)
if [ "$(cat "$TOOLS/grafana/installed" 2>/dev/null)" != "${grafana_packages[*]}" ]; then
    npm install --prefix "$TOOLS/grafana" --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error \
        "${grafana_packages[@]}"
    echo "${grafana_packages[*]}" >"$TOOLS/grafana/installed"
fi
