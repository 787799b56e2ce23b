version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable:
        - require-error # a failed assert lets the test report the rest
  exclusions:
    presets:
      - std-error-handling
    rules:
      - linters: [unparam] # It cannot see that these methods implement a generic interface.
        text: '\)\.(admit|settle) - '

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
