name: A report on a GPU
description: Tell us how anygpu does on your card, whether it works or not.
body:
  - type: textarea
    attributes:
      label: The report
      description: >
        Run `anygpu doctor --report report.json`, and attach that file. The command sends
        nothing, and the file has no user names or paths.
    validations:
      required: true
  - type: textarea
    attributes:
      label: What you ran, and what happened
