version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - lll
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      # Close, Flush and printing, whose errors seldom have a use.
      - std-error-handling
    rules:
      # A test's helper takes t first.
      - path: _test\.go
        linters: [revive]
        text: context-as-argument
      # An example's output is as long as the program prints it.
      - path: example.*_test\.go
        linters: [lll]
        source: '^\s*// \S+\.sql:'
      # An example is written as its reader would write a main function.
      - path: example.*_test\.go
        linters: [errcheck, gocritic]
        source: '^\s*(defer |log\.Fatal)'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
