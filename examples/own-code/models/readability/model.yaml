example:
  - text: The cat sat. It purred.
  - text: Notwithstanding considerable methodological disagreement, the investigation continued.
