# Flags for go test, such as -race or -run Lock.
GOTESTFLAGS ?=
# How long each fuzz target runs.
FUZZTIME ?= 10m
BENCHFLAGS ?=
# Where test-all keeps its servers. Under root they run as nobody, who cannot enter root's home.
PAWL_TOOLS ?= $(if $(filter 0,$(shell id -u)),/var/cache,$(or $(XDG_CACHE_HOME),$(HOME)/.cache))/pawl-tools
PG_VERSIONS ?= 14 15 16 17 18

TOOLS := $(abspath $(PAWL_TOOLS))
MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/go.mod examples/telemetry/go.mod))
WITHPG := go run ./internal/cmd/withpg
# Go's test cache cannot see the servers, hence -count=1.
GOTEST := go test -count=1 -timeout 30m $(GOTESTFLAGS)
SUITE := sh -c 'status=0; for module in $(MODULES); do (cd $$module && "$$@" ./...) || status=1; done; exit $$status' suite $(GOTEST)
PG_SUITES := $(addprefix test-pg,$(PG_VERSIONS))

.PHONY: test test-quick test-sql test-all $(PG_SUITES) test-mysql test-newest soak fuzz lint vet demo pg-schemas bench
.NOTPARALLEL:

# The whole suite, on a throwaway PostgreSQL.
test:
	@$(WITHPG) $(SUITE)
	@$(LEFT_OUT)

# The engine, the lexer, the three PostgreSQL drivers, the policies and fleets, for use between edits.
test-quick:
	@$(WITHPG) $(GOTEST) ./engine/ ./source/ ./sqltext/ ./cli/... ./postgres/pgxdriver/ ./postgres/pqdriver/ \
		./postgres/sqlxdriver/ ./sqlqueue/ ./stepwise/... ./fleet/ ./examples/mapbroker/

# The whole suite, on the server at TEST_POSTGRES_URL.
test-sql:
	@test -n "$$TEST_POSTGRES_URL" || { echo "Set TEST_POSTGRES_URL to a superuser's postgres:// URL, or run make test." >&2; exit 2; }
	@$(SUITE)
	@$(LEFT_OUT)

define LEFT_OUT
PATH="$$PATH:/usr/sbin"; \
command -v pgbouncer >/dev/null || echo "Left out: the PgBouncer tests. Install pgbouncer to run them."; \
test -n "$$MYSQLTEST_BIN" || command -v mariadbd >/dev/null || command -v mysqld >/dev/null || \
	echo "Left out: the MySQL tests. Install mariadb-server or set MYSQLTEST_BIN to run them."; \
test -n "$$CITUSTEST_BIN" || echo "Left out, unless this PostgreSQL has it: the Citus tests. Set CITUSTEST_BIN to run them."
endef

# The suite on every supported server and with the newest modules, then the soak. Needs micromamba.
test-all: $(PG_SUITES) test-mysql test-newest soak

# go.mod asks for old versions, so that importing pawl upgrades little. This tests a copy with the newest.
test-newest:
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R . "$$copy" && cd "$$copy" && \
		go get -u -t ./... && go mod tidy && $(WITHPG) $(GOTEST) ./...

# The other backends' tests do not depend on the version of PostgreSQL.
$(PG_SUITES): test-pg%: $(TOOLS)/pg%/bin/postgres
	@"$<" --version
	@PGTEST_BIN="$(<D)" $(WITHPG) $(GOTEST) -skip 'MySQL|SQLite' $$(go list ./... | grep -v -e /mysql -e /sqlite -e /sqlwork)

test-mysql: $(TOOLS)/mysql/bin/mysqld
	MYSQLTEST_BIN="$(<D)" $(GOTEST) ./mysql/... ./internal/sqlwork/ ./internal/testkit/oracle/

$(TOOLS)/pg%/bin/postgres:
	micromamba create --yes --quiet --prefix "$(TOOLS)/pg$*" --override-channels --channel conda-forge postgresql=$*

$(TOOLS)/mysql/bin/mysqld:
	micromamba create --yes --quiet --prefix "$(TOOLS)/mysql" --override-channels --channel conda-forge mysql-server

# Given no package, go test prints the oracle's counts without a line for each history.
soak:
	PAWL_SOAK=1000 $(WITHPG) go test -count=1 -v -timeout 60m $(GOTESTFLAGS) ./internal/testkit/faults/ ./examples/demo/
	PAWL_SERIES=300 $(WITHPG) $(GOTEST) -run AnySeries ./mapbroker/
	PAWL_SEEDS=1-500 $(WITHPG) $(GOTEST) -run RandomSchemas ./verify/internal/pgddl/
	PAWL_HISTORIES=5000 $(WITHPG) go test -C internal/testkit/oracle -count=1 -timeout 60m $(GOTESTFLAGS)

# go test fuzzes one target at a time.
fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=: read -r file target; do \
		echo "$${file%/*}: $${target#func }"; \
		(cd "$${file%/*}" && go test -run '^$$' -fuzz "^$${target#func }$$" -fuzztime $(FUZZTIME)) || exit 1; \
	done

# The linter's cache holds whole paths. Shared with another checkout, it would report that checkout's files.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint
lint:
	@status=0; for module in $(MODULES); do (cd $$module && golangci-lint run ./...) || status=1; done; exit $$status

vet:
	@for module in $(MODULES); do (cd $$module && go vet ./...) || exit 1; done

demo:
	go run ./examples/demo

pg-schemas:
	go generate ./examples/mapbroker/...

bench:
	cd bench && go run . $(BENCHFLAGS)
