package mysqltest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ErrNoServer means that neither MariaDB nor MySQL is installed.
var ErrNoServer = errors.New("neither mariadbd nor mysqld is installed: " +
	"install mariadb-server, or set MYSQLTEST_BIN to the directory that holds one")

type programs struct {
	server string

	// installer is empty for MySQL, whose server sets up its own data.
	installer string
}

func (p programs) mariaDB() bool { return p.installer != "" }

func (p programs) options() []string {
	if p.mariaDB() {
		return []string{"--innodb-log-file-size=16M", "--debug-no-sync"}
	}
	return []string{"--innodb-redo-log-capacity=16M", "--skip-log-bin", "--loose-mysqlx=OFF"}
}

func findPrograms(ctx context.Context) (programs, error) {
	dirs := append(filepath.SplitList(os.Getenv("PATH")), "/usr/sbin", "/usr/libexec")
	chosen := os.Getenv("MYSQLTEST_BIN")
	if chosen != "" {
		dirs = []string{chosen}
	}
	server := findProgram(dirs, "mariadbd", "mysqld")
	switch {
	case server == "" && chosen != "":
		return programs{}, fmt.Errorf("MYSQLTEST_BIN is %s, which holds neither mariadbd nor mysqld", chosen)
	case server == "":
		return programs{}, ErrNoServer
	}

	version, err := exec.CommandContext(ctx, server, "--no-defaults", "--version").CombinedOutput()
	if err != nil {
		return programs{}, fmt.Errorf("%s: %w\n%s", server, err, version)
	}
	if !bytes.Contains(version, []byte("MariaDB")) {
		return programs{server: server}, nil
	}
	root := filepath.Dir(filepath.Dir(server))
	installer := findProgram([]string{filepath.Join(root, "bin"), filepath.Join(root, "scripts")},
		"mariadb-install-db", "mysql_install_db")
	if installer == "" {
		return programs{}, fmt.Errorf("mariadb-install-db is not under %s, where %s is", root, server)
	}
	return programs{server: server, installer: installer}, nil
}

func findProgram(dirs []string, names ...string) string {
	for _, dir := range dirs {
		for _, name := range names {
			path, err := filepath.Abs(filepath.Join(dir, name))
			if err == nil {
				path, err = exec.LookPath(path)
			}
			if err == nil {
				return path
			}
		}
	}
	return ""
}
