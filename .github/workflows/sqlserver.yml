# The conformance, locking and chaos suites against Microsoft's own server.
name: SQL Server

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        version: ["2019", "2022"]
    env:
      # For a container that lasts one job and listens on loopback.
      MSSQL_SA_PASSWORD: Throwaway-1433
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2 # for OpenSearch
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      # Not a service container, since the chaos test kills it and starts it again.
      - name: Start SQL Server
        run: |
          docker run --detach --name sqlserver --publish 127.0.0.1:1433:1433 --env ACCEPT_EULA=Y --env MSSQL_SA_PASSWORD \
            mcr.microsoft.com/mssql/server:${{ matrix.version }}-latest
          timeout 180 sh -c 'until docker logs sqlserver 2>&1 | grep -q "Recovery is complete"; do sleep 2; done'
      - name: Test
        run: |
          export AUDITRELAY_TEST_SQLSERVER_URL="sqlserver://sa:$MSSQL_SA_PASSWORD@127.0.0.1:1433?encrypt=disable"
          export AUDITRELAY_TEST_SQLSERVER_CRASH='docker kill sqlserver && docker wait sqlserver && docker start sqlserver'
          make test-sqlserver
      - name: Show the server's log
        if: failure()
        run: docker logs --tail 300 sqlserver
