version: "2"

run:
  relative-path-mode: gomod
  allow-parallel-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - misspell
    - nilnesserr
    - nolintlint
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign

  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [errcheck]
        source: '^\s*defer .*\.(Close|Rollback|Stop)\('

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true

    # Imports point only downward, never within a group. Each rule is one group, from the bottom
    # up: it denies the whole module and then allows the groups below. Tests may import anything.
    # A trailing $ matches one package and not those under it.
    depguard:
      rules:
        foundation:
          list-mode: lax
          deny: &ours
            - pkg: github.com/auditrelay/auditrelay/
              desc: imports point only downward; see the groups in .golangci.yml
          files:
            - "!$test"
            - "${base-path}/internal/{config,health,row,schedule,streamsql,localpg,localregistry}/**"

        entity:
          list-mode: lax
          deny: *ours
          files:
            - "!$test"
            - "${base-path}/internal/{auth,entity}/**"
          allow:
            - github.com/auditrelay/auditrelay/internal/config$
            - github.com/auditrelay/auditrelay/internal/health$
            - github.com/auditrelay/auditrelay/internal/row$

        dialects:
          list-mode: lax
          deny: *ours
          files:
            - "!$test"
            - "${base-path}/internal/tsql/**"
          allow:
            - github.com/auditrelay/auditrelay/internal/row$
            - github.com/auditrelay/auditrelay/internal/entity$

        pools:
          list-mode: lax
          deny: *ours
          files:
            - "!$test"
            - "${base-path}/internal/{mssqlconn,pgurl,sqlpool}/**"
          allow:
            - github.com/auditrelay/auditrelay/internal/auth$
            - github.com/auditrelay/auditrelay/internal/health$

        seams:
          list-mode: lax
          deny: *ours
          files:
            - "!$test"
            - "${base-path}/{schemas,triggers,internal/kafka}/**"
            - "${base-path}/internal/{dest,source}/*.go"
          allow:
            - github.com/auditrelay/auditrelay/internal/config$
            - github.com/auditrelay/auditrelay/internal/health$
            - github.com/auditrelay/auditrelay/internal/row$
            - github.com/auditrelay/auditrelay/internal/auth$
            - github.com/auditrelay/auditrelay/internal/entity$
            - github.com/auditrelay/auditrelay/internal/tsql$

        pipeline:
          list-mode: lax
          deny: *ours
          files:
            - "!$test"
            - "${base-path}/internal/pipeline/**"
          allow:
            - github.com/auditrelay/auditrelay/internal/config$
            - github.com/auditrelay/auditrelay/internal/health$
            - github.com/auditrelay/auditrelay/internal/row$
            - github.com/auditrelay/auditrelay/internal/auth$
            - github.com/auditrelay/auditrelay/internal/entity$
            - github.com/auditrelay/auditrelay/internal/kafka$
            - github.com/auditrelay/auditrelay/internal/source$
            - github.com/auditrelay/auditrelay/schemas$

        stages:
          list-mode: lax
          deny: *ours
          files:
            - "!$test"
            - "${base-path}/{enricher,processor,relay,sink,internal/survey,internal/verify}/**"
            - "${base-path}/internal/{dest,source}/*/**"
            - "!${base-path}/internal/{dest/desttest,source/sourcetest}/**"
          allow:
            - github.com/auditrelay/auditrelay/internal/config$
            - github.com/auditrelay/auditrelay/internal/health$
            - github.com/auditrelay/auditrelay/internal/row$
            - github.com/auditrelay/auditrelay/internal/auth$
            - github.com/auditrelay/auditrelay/internal/entity$
            - github.com/auditrelay/auditrelay/internal/dest$
            - github.com/auditrelay/auditrelay/internal/schedule$
            - github.com/auditrelay/auditrelay/internal/streamsql$
            - github.com/auditrelay/auditrelay/internal/sqlpool$
            - github.com/auditrelay/auditrelay/internal/pgurl$
            - github.com/auditrelay/auditrelay/internal/mssqlconn$
            - github.com/auditrelay/auditrelay/internal/kafka$
            - github.com/auditrelay/auditrelay/internal/source$
            - github.com/auditrelay/auditrelay/schemas$
            - github.com/auditrelay/auditrelay/triggers$
            - github.com/auditrelay/auditrelay/internal/pipeline$
            - github.com/auditrelay/auditrelay/internal/tsql$
            - github.com/auditrelay/auditrelay/internal/pgurl$

        wiring:
          list-mode: lax
          deny: *ours
          files:
            - "!$test"
            - "${base-path}/internal/{inspect,scaffold,service}/**"
          allow:
            - github.com/auditrelay/auditrelay/internal/config$
            - github.com/auditrelay/auditrelay/internal/health$
            - github.com/auditrelay/auditrelay/internal/row$
            - github.com/auditrelay/auditrelay/internal/auth$
            - github.com/auditrelay/auditrelay/internal/entity$
            - github.com/auditrelay/auditrelay/internal/dest$
            - github.com/auditrelay/auditrelay/internal/kafka$
            - github.com/auditrelay/auditrelay/internal/source$
            - github.com/auditrelay/auditrelay/schemas$
            - github.com/auditrelay/auditrelay/triggers$
            - github.com/auditrelay/auditrelay/internal/pipeline$
            - github.com/auditrelay/auditrelay/internal/pgurl$
            - github.com/auditrelay/auditrelay/enricher$
            - github.com/auditrelay/auditrelay/internal/dest/bigquery$
            - github.com/auditrelay/auditrelay/internal/dest/mysql$
            - github.com/auditrelay/auditrelay/internal/dest/postgres$
            - github.com/auditrelay/auditrelay/internal/dest/sqlserver$
            - github.com/auditrelay/auditrelay/internal/source/postgres$
            - github.com/auditrelay/auditrelay/internal/source/rest$
            - github.com/auditrelay/auditrelay/internal/source/sqlserver$
            - github.com/auditrelay/auditrelay/internal/survey$
            - github.com/auditrelay/auditrelay/internal/verify$
            - github.com/auditrelay/auditrelay/processor$
            - github.com/auditrelay/auditrelay/relay$
            - github.com/auditrelay/auditrelay/sink$

        # Everything below may be imported from here up, so these rules name what may not.
        front-ends:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/{console,demo}/**"]
          deny:
            - pkg: github.com/auditrelay/auditrelay/internal/console
            - pkg: github.com/auditrelay/auditrelay/internal/dev/demo

        test-support:
          list-mode: lax
          files:
            - "!$test"
            - "!${base-path}/{e2e,internal/dev/testenv,internal/dest/desttest,internal/source/sourcetest}/**"
          deny:
            - {pkg: github.com/auditrelay/auditrelay/e2e, desc: for tests only}
            - {pkg: github.com/auditrelay/auditrelay/internal/dest/desttest, desc: for tests only}
            - {pkg: github.com/auditrelay/auditrelay/internal/source/sourcetest, desc: for tests only}
            - {pkg: github.com/auditrelay/auditrelay/internal/dev/testenv, desc: for tests only}
