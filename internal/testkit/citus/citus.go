// Package citus starts a Citus cluster for a test.
package citus

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

// Cluster has the superuser's URL for each node.
type Cluster struct {
	Coordinator string
	Workers     []string
}

// Start runs a coordinator and two workers until the test ends. It uses the PostgreSQL in the
// folder CITUSTEST_BIN, or else the one that pgtest finds, and skips the test if that has no Citus.
func Start(t testing.TB) Cluster {
	t.Helper()
	const password = "citus-test"
	bin := find(t)
	var nodes []*url.URL
	for range 3 {
		server := pgtest.New(t, pgtest.WithBinaries(bin), pgtest.WithSetting("shared_preload_libraries", "citus"),
			pgtest.WithSetting("citus.node_conninfo", "sslmode=disable"),
			pgtest.WithSetting("citus.local_hostname", "127.0.0.1"), pgtest.WithSetting("citus.shard_count", "4"))
		pgclients.Exec(t, server.URL(), `SET citus.enable_ddl_propagation = off;
			ALTER ROLE postgres PASSWORD '`+password+`';
			CREATE EXTENSION citus; INSERT INTO pg_dist_authinfo VALUES (0, 'postgres', 'password=`+password+`')`)
		node, err := url.Parse(server.URL())
		require.NoError(t, err)
		node.User = url.UserPassword("postgres", password)
		nodes = append(nodes, node)
	}

	cluster := Cluster{Coordinator: nodes[0].String()}
	pgclients.Exec(t, cluster.Coordinator,
		fmt.Sprintf("SELECT citus_set_coordinator_host('127.0.0.1', %s)", nodes[0].Port()))
	for _, worker := range nodes[1:] {
		pgclients.Exec(t, cluster.Coordinator, fmt.Sprintf("SELECT citus_add_node('127.0.0.1', %s)", worker.Port()))
		cluster.Workers = append(cluster.Workers, worker.String())
	}
	return cluster
}

func find(t testing.TB) (bin string) {
	t.Helper()
	postgres, _ := pgtest.Binary("postgres")
	bin = cmp.Or(os.Getenv("CITUSTEST_BIN"), filepath.Dir(postgres))
	share, err := exec.Command(filepath.Join(bin, "pg_config"), "--sharedir").Output()
	if err == nil {
		_, err = os.Stat(filepath.Join(strings.TrimSpace(string(share)), "extension", "citus.control"))
	}
	if err != nil && os.Getenv("CITUSTEST_BIN") != "" {
		t.Fatalf("CITUSTEST_BIN names a PostgreSQL with no Citus: %v", err)
	} else if err != nil {
		t.Skip("this test needs Citus: set CITUSTEST_BIN to the bin folder of a PostgreSQL that has it")
	}
	return bin
}
