name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: setup.cfg
      - uses: actions/cache@v4
        with:
          path: test-data
          # These files pin the downloads. `tox -e data` keeps whatever the cache restores.
          key: test-data-${{ hashFiles('tests/real_data.py', 'spaces/*.py') }}
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends texlive-latex-recommended
      - run: pip install tox
      - run: tox -e data
      - run: tox
