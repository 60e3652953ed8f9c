# shellcheck shell=bash disable=SC2034
# Pinned versions and where they are cached. Sourced by the other scripts.

# 4.3 and 4.4.0 can drop the markers of a transaction when a broker crashes (KAFKA-20734).
kafka_version=4.2.2
apicurio_version=2.3.1.Final
opensearch_version=3.5.0
golangci_lint_version=2.12.2
maven_dependency_plugin=org.apache.maven.plugins:maven-dependency-plugin:3.8.1

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/auditrelay
# Under root, PostgreSQL and OpenSearch run as nobody, who cannot reach root's home.
server_cache=$cache
if ((EUID == 0)); then server_cache=/var/cache/auditrelay; fi

# Each folder is named after what is in it, so a new pin never finds an old download.
kafka_dir=$cache/kafka-$kafka_version-$(cksum <"$scripts/kafka-pom.xml" | cut -d' ' -f1)
apicurio_dir=$cache/apicurio-$apicurio_version
opensearch_dir=$server_cache/opensearch-$opensearch_version
golangci_lint_dir=$cache/golangci-lint-$golangci_lint_version
python_dir=$cache/python-$(cksum <"$scripts/requirements.txt" | cut -d' ' -f1)

say() { echo "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Debian and Homebrew keep these programs off the PATH.
if have brew; then
  PATH=$(brew --prefix)/opt/openjdk@17/bin:$PATH
fi
PATH=$PATH:/usr/sbin

# postgres_major DIR: prints the major version of the server in DIR.
postgres_major() { [[ $("$1/postgres" --version) =~ \)\ ([0-9]+) ]] && echo "${BASH_REMATCH[1]}"; }

# postgres_bin [MAJOR]: prints the folder of PostgreSQL's server programs, searching as internal/dev/localpg does.
postgres_bin() {
  local dir
  while read -r dir; do
    [[ -x $dir/postgres ]] || continue
    dir=$(dirname "$(realpath "$dir/postgres")")
    if [[ -x $dir/initdb && -x $dir/pg_ctl && (-z ${1:-} || $(postgres_major "$dir") == "$1") ]]; then
      echo "$dir"
      return
    fi
  done < <(
    tr : '\n' <<<"$PATH"
    printf '%s\n' /usr/lib/postgresql/*/bin /usr/pgsql-*/bin \
      {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/postgresql*/bin | sort -rV
  )
  return 1
}
