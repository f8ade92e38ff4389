# shellcheck shell=bash
# Finds or installs the tools that the tests and the benchmark use. Source it, then call need_*.
# Whatever it installs goes under $cache, and it changes only the calling shell's environment.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sinter

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Sinter takes its flags from SINTER_* variables, so a developer's own would change the results.
forget_sinter_variables() {
  local name
  for name in "${!SINTER_@}"; do
    [[ $name == SINTER_BIN ]] || unset "$name"
  done
}

# conda_install PREFIX PACKAGE WHAT: installs PACKAGE in PREFIX, unless an earlier run finished it.
conda_install() {
  local prefix=$1 package=$2 what=$3
  [[ -e $prefix/.installed ]] && return
  have micromamba || fail "$what is missing. Put it on PATH, or install micromamba so that this" \
    "script can fetch it: 'brew install micromamba', or see \"Micromamba Installation\" in" \
    "the Mamba documentation."
  say "Installing $what from conda-forge in $prefix"
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    "$package" >&2 || fail "could not install $package from conda-forge. Put $what on PATH."
  touch "$prefix/.installed"
}

need_cargo() {
  have cargo || fail "cargo is missing. Install Rust with rustup, then run this again."
}

# Prints the folder that cargo builds in, whether a variable or a config file chose it.
cargo_target_dir() {
  cargo metadata --manifest-path "$root/Cargo.toml" --format-version 1 --no-deps |
    python -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])'
}

# Prints a Python that the pinned packages support and that can make a virtual environment.
base_python() {
  local candidate
  for candidate in python3 python3.11 python3.12; do
    if "$candidate" -c 'import ensurepip, sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  conda_install "$cache/python" python=3.11 "Python 3.11 or 3.12 with its venv module"
  echo "$cache/python/bin/python"
}

# Puts a virtual environment with scripts/requirements.txt first on PATH.
need_python() {
  local venv=$cache/venv pins=$root/scripts/requirements.txt python
  if ! cmp -s "$pins" "$venv/requirements.txt" || ! "$venv/bin/python" -c '' 2>/dev/null; then
    python=$(base_python) || exit 1
    say "Installing the Python packages in $venv (about 1 GB, once)"
    "$python" -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$pins" >&2 ||
      fail "pip could not install $pins. Check that it reaches PyPI, then run this again."
    cp "$pins" "$venv/requirements.txt"
  fi
  export PATH=$venv/bin:$PATH
}

# The soak compiles its writers, so a runtime alone is not enough.
need_java() {
  local bin=${JAVA_HOME:+$JAVA_HOME/bin/} version
  version=$("${bin}java" -version 2>&1 && "${bin}javac" -version 2>&1) || true
  if [[ $version != *'version "17'*'javac 17'* ]]; then
    conda_install "$cache/openjdk" openjdk=17 "Java 17"
    export JAVA_HOME=$cache/openjdk/lib/jvm
  fi
}

# need_program PROGRAM PACKAGE WHAT
need_program() {
  have "$1" && return
  conda_install "$cache/$2" "$2" "$3"
  export PATH=$PATH:$cache/$2/bin
}

need_minio() { need_program minio minio-server MinIO; }

need_seaweedfs() { need_program weed seaweedfs SeaweedFS; }

need_grpcurl() { need_program grpcurl grpcurl grpcurl; }

need_helm() { need_program helm kubernetes-helm Helm; }

need_etcd() {
  need_program etcd etcd etcd
  need_program etcdctl etcd etcdctl
}

# The `openssl` of macOS is LibreSSL, which lacks the options that the tests make certificates with.
need_openssl() {
  [[ $(openssl version 2>/dev/null) == 'OpenSSL '[3-9]* ]] && return
  conda_install "$cache/openssl" openssl "OpenSSL 3"
  export PATH=$cache/openssl/bin:$PATH
}

need_postgres() {
  have initdb && have postgres && return
  local bin prefix=$cache/postgresql
  for bin in /usr/lib/postgresql/*/bin; do
    if [[ -x $bin/initdb ]]; then
      export PATH=$PATH:$bin
      return
    fi
  done
  # PostgreSQL will not run as root, and the user that it runs as cannot enter root's home.
  ((EUID != 0)) || prefix=/var/cache/sinter/postgresql
  conda_install "$prefix" postgresql PostgreSQL
  export PATH=$PATH:$prefix/bin
}

# debian_unpack PREFIX PACKAGE ADVICE: unpacks PACKAGE in PREFIX, with what it needs and this system
# lacks. That takes no root.
debian_unpack() {
  local prefix=$1 package=$2 advice=$3 file
  [[ -e $prefix/.installed ]] && return
  have apt-get || fail "$package is missing, and so is apt-get to fetch it with. $advice"
  say "Unpacking $package in $prefix"
  rm -rf "$prefix"
  mkdir -p "$prefix"/apt/{lists,archives}/partial
  # The system's package lists may be missing or stale, so it fetches its own.
  local apt=(apt-get -qq -o "Dir::State::Lists=$prefix/apt/lists" -o "Dir::Cache=$prefix/apt"
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  { "${apt[@]}" update && "${apt[@]}" install --download-only --no-install-recommends "$package"; } >&2 ||
    fail "could not fetch $package. $advice"
  for file in "$prefix"/apt/archives/*.deb; do
    dpkg-deb --extract "$file" "$prefix" || fail "could not unpack $package. $advice"
  done
  rm -rf "$prefix/apt"
  touch "$prefix/.installed"
}

# Sets POSTGRESQL_JDBC_JAR.
need_jdbc_driver() {
  local jar=usr/share/java/postgresql.jar prefix=$cache/postgresql-jdbc
  if [[ ${POSTGRESQL_JDBC_JAR:-} ]]; then
    [[ -f $POSTGRESQL_JDBC_JAR ]] || fail "POSTGRESQL_JDBC_JAR is not a file: $POSTGRESQL_JDBC_JAR"
    return
  fi
  export POSTGRESQL_JDBC_JAR=/$jar
  [[ -f $POSTGRESQL_JDBC_JAR ]] && return
  POSTGRESQL_JDBC_JAR=$prefix/$jar
  debian_unpack "$prefix" libpostgresql-jdbc-java \
    "Set POSTGRESQL_JDBC_JAR to the jar of PostgreSQL's JDBC driver."
}

# Sets CHROMIUM to a program that starts it.
need_chromium() {
  local prefix=$cache/chromium
  export CHROMIUM
  CHROMIUM=${CHROMIUM:-$(command -v chromium || command -v google-chrome)} && return
  debian_unpack "$prefix" chromium "Set CHROMIUM to the program of Chromium or Chrome."
  cat >"$prefix/fonts.conf" <<FONTS
<fontconfig>
  <dir>/usr/share/fonts</dir><dir>$prefix/usr/share/fonts</dir><cachedir>$prefix/cache</cachedir>
  <include ignore_missing="yes">/etc/fonts/conf.d</include>
</fontconfig>
FONTS
  cat >"$prefix/start" <<START
#!/bin/sh
for folder in "$prefix"/usr/lib/*-linux-gnu "$prefix"/usr/lib/*-linux-gnu/pulseaudio "$prefix"/lib/*-linux-gnu; do
  export LD_LIBRARY_PATH="\$folder\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
done
FONTCONFIG_FILE="$prefix/fonts.conf" exec "$prefix/usr/lib/chromium/chromium" "\$@"
START
  chmod +x "$prefix/start"
  CHROMIUM=$prefix/start
}

# The package of conda-forge lacks it.
need_promtool() {
  have promtool && return
  debian_unpack "$cache/promtool" prometheus "Put Prometheus's promtool on PATH."
  export PATH=$PATH:$cache/promtool/usr/bin
}

need_trino() {
  need_java
  [[ ${TRINO_HOME:-} ]] && return
  conda_install "$cache/trino" trino-server=434 "Trino 434 (1.4 GB)"
  export TRINO_HOME=$cache/trino/opt/trino-server
}

# install_once NAME PINS WHAT COMMAND...: runs COMMAND to fill the folder $cache/NAME, which it gets
# as its last argument, unless an earlier run did so with the same PINS.
install_once() {
  local prefix=$cache/$1 pins=$2 what=$3
  shift 3
  [[ -e $prefix/.installed && $(<"$prefix/.installed") == "$pins" ]] && return
  say "Installing $what in $prefix"
  rm -rf "$prefix"
  mkdir -p "$prefix"
  "$@" "$prefix" >&2 || fail "could not install $what. Check the network, then run this again."
  echo "$pins" >"$prefix/.installed"
}

copy_jars() {
  need_program mvn maven Maven
  mvn --batch-mode --quiet --file "$root/integration-tests/java/pom.xml" --activate-profiles "$1" \
    "-Dmaven.repo.local=$cache/maven" -DincludeScope=runtime "-DoutputDirectory=$2" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
}

# need_jars PROFILE...: the class paths that integration-tests/java/pom.xml names.
need_jars() {
  local profile pins
  need_java
  pins=$(cksum <"$root/integration-tests/java/pom.xml")
  for profile in "$@"; do
    install_once "jars/$profile" "$pins" "the jars for $profile from Maven Central" copy_jars "$profile"
  done
}

# unpack_wheels NAME WHAT PACKAGE...: for packages that cannot share the virtual environment.
unpack_wheels() {
  install_once "$1" "${*:3}" "$2 from PyPI" \
    pip install --quiet --disable-pip-version-check --no-deps "${@:3}" --target
}

make_venv() { "$(base_python)" -m venv "${!#}" && "${!#}/bin/pip" install --quiet --disable-pip-version-check "${@:1:$#-1}"; }

# own_venv NAME WHAT PACKAGE...: for programs whose dependencies would clash with the tests' own.
own_venv() { install_once "$1" "${*:3}" "$2 from PyPI" make_venv "${@:3}"; }

need_maturin() {
  own_venv maturin maturin maturin==1.17.3
  export PATH=$PATH:$cache/maturin/bin
}

need_schemathesis() { own_venv schemathesis Schemathesis schemathesis==4.32.5; }

need_airflow() {
  own_venv airflow "Airflow 3.3" apache-airflow==3.3.2 apache-airflow-task-sdk==1.3.2 tqdm==4.70.2
}

need_spark() { need_jars spark-3.5; }

need_spark_4() {
  need_jars spark-4.1
  unpack_wheels spark-4 "Spark 4.1 (0.5 GB)" pyspark==4.1.4
}

need_spark_releases() {
  need_spark
  need_spark_4
}

# copy_artifacts ARTIFACT... FOLDER: for jars that hold all that they need.
copy_artifacts() {
  local artifact
  need_program mvn maven Maven
  for artifact in "${@:1:$#-1}"; do
    mvn --batch-mode --quiet "-Dmaven.repo.local=$cache/maven" "-Dartifact=$artifact" \
      "-DoutputDirectory=${!#}" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy || return
  done
}

# Comet's native writer calls a method that Iceberg 1.12 lacks, so it gets the release before that.
need_comet() {
  local pins=(org.apache.datafusion:comet-spark-spark4.1_2.13:1.2.0
    org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.11.0)
  need_spark_4
  install_once jars/comet "${pins[*]}" "Comet from Maven Central" copy_artifacts "${pins[@]}"
}

need_spark_hudi() { need_jars hudi-0.15 hudi-1.2 hadoop-s3; }

need_flink() { need_jars flink; }

need_hive_4() { need_jars hive-4; }

need_iceberg_rest() { need_jars iceberg-rest; }

need_duckdb_iceberg() {
  unpack_wheels duckdb-iceberg "DuckDB 1.5 with its Iceberg extension" \
    duckdb-cli==1.5.5 duckdb-extension-avro==1.5.5 duckdb-extension-iceberg==1.5.5
}

need_nessie() {
  need_jars nessie
  conda_install "$cache/openjdk-21" openjdk=21 "Java 21, for Nessie"
}

need_azurite() {
  local pin=azurite@3.37.0
  need_program npm nodejs Node.js
  install_once azurite $pin "Azurite from npm" \
    npm install --silent --ignore-scripts --no-audit --no-fund $pin --prefix
  export PATH=$cache/azurite/node_modules/.bin:$PATH
}

go_install() {
  need_program go go-nocgo Go
  GOBIN=$2/bin go install "$1"
}

need_fake_gcs_server() {
  local pin=github.com/fsouza/fake-gcs-server@v1.56.1
  install_once fake-gcs-server $pin "fake-gcs-server, built from its Go module," go_install $pin
  export PATH=$cache/fake-gcs-server/bin:$PATH
}

copy_keda_definition() {
  need_program go go-nocgo Go
  (cd "$2" && go mod download "$1") &&
    cp "$(go env GOMODCACHE)/$1/config/crd/bases/keda.sh_scaledobjects.yaml" "$2/scaledobjects.yaml"
}

need_kubernetes() {
  local pin=github.com/kedacore/keda/v2@v2.16.1
  need_etcd
  need_openssl
  conda_install "$cache/kubernetes-server" kubernetes-server=1.34.3 "Kubernetes 1.34"
  export PATH=$cache/kubernetes-server/bin:$PATH
  install_once keda $pin "KEDA's ScaledObject definition from its Go module" copy_keda_definition $pin
}

need_soak_tools() {
  need_spark
  need_postgres
  need_jdbc_driver
  need_etcd
}
