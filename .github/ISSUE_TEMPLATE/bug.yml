name: Bug
description: A wrong reading or verdict, a hang, or an error.
body:
  - type: textarea
    id: what
    attributes:
      label: What happened, and what did you expect?
      description: Include the command, its flags and the log. Remove passwords, tokens and names that you want to keep private.
    validations:
      required: true
  - type: input
    id: version
    attributes:
      label: Version
      description: The output of `nvgpu-exporter --version`.
    validations:
      required: true
  - type: textarea
    id: recording
    attributes:
      label: A recording
      description: >-
        If it concerns a GPU, run `nvgpu-exporter record --output gpus.json` while the problem is there, and drop the file here.
        We can replay it. Serial numbers, UUIDs, pids, users and commands are replaced, and the host name is not stored.
  - type: checkboxes
    id: licence
    attributes:
      label: Use in the tests
      options:
        - label: The project may add the recording to its tests, under its MIT licence.
