name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # One check installs the project from its own git history.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run
