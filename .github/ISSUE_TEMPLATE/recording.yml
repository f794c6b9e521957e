name: Recording from a GPU
description: One command on your machine becomes a test of the exporter on that hardware.
title: "Recording: "
body:
  - type: markdown
    attributes:
      value: |
        Run this, if you can while a job uses the GPU. It takes about 15 seconds, needs no root, changes nothing and sends nothing.

        ```sh
        nvgpu-exporter record --output gpus.json
        ```

        Serial numbers, UUIDs, pids, users and commands are replaced, and the host name is not stored. The file is JSON, so you can read it first.
  - type: textarea
    id: recording
    attributes:
      label: The recording
      description: Drop gpus.json here. It includes what the command printed.
    validations:
      required: true
  - type: textarea
    id: machine
    attributes:
      label: The machine
      description: A server, desktop, laptop, container or virtual machine? What were the GPUs doing?
  - type: checkboxes
    id: licence
    attributes:
      label: Use in the tests
      options:
        - label: The project may add this file to its tests, under its MIT licence.
          required: true
