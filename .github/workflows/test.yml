name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.x"
      - name: Allow user namespaces
        if: runner.os == 'Linux'
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo apt-get update -qq && sudo apt-get install -y -qq debian-archive-keyring
      - run: ./run --yes lint
      - name: Test the pinned Claude Code builds
        if: github.event_name != 'schedule'
        run: ./run --yes test ${{ runner.os == 'Linux' && '--no-skips' || '' }}
      - name: Test the latest Claude Code
        if: github.event_name == 'schedule'
        run: ./run --yes against latest
