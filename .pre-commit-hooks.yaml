- id: ggufscope-check
  name: ggufscope check
  description: Tell whether GGUF models will load, and whether their weights are sound.
  entry: ggufscope check
  language: python
  files: (?i)\.gguf$
  # One run sees all the files, so that quants of one model are compared.
  require_serial: true
