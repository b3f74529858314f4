package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

// patience bounds a wait for something that is sure to happen.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"pawl": main})
}

func TestScripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txtar")
	for _, path := range paths {
		// Each script has a test of its own, to own its databases.
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			t.Parallel()
			testscript.RunT(inPlace{t}, testscript.Params{Files: []string{path}, Cmds: commands(t), RequireExplicitExec: true})
		})
	}
}

// inPlace runs a script as the test itself, and not as a subtest.
type inPlace struct{ *testing.T }

func (t inPlace) Parallel()                            {}
func (t inPlace) Verbose() bool                        { return testing.Verbose() }
func (t inPlace) Run(_ string, run func(testscript.T)) { run(t) }

func commands(t *testing.T) map[string]func(*testscript.TestScript, bool, []string) {
	return map[string]func(*testscript.TestScript, bool, []string){
		// exits CODE PROGRAM ARGUMENT... runs a program and checks its exit code.
		"exits": func(ts *testscript.TestScript, _ bool, args []string) {
			code, err := 0, ts.Exec(args[1], args[2:]...)
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				code, err = exit.ExitCode(), nil
			}
			ts.Check(err)
			if strconv.Itoa(code) != args[0] {
				ts.Fatalf("exit code %d, want %s", code, args[0])
			}
		},

		// postgres points DATABASE_URL, and its parts in DB_*, at a new database.
		"postgres": func(ts *testscript.TestScript, _ bool, _ []string) {
			database := pgtest.Database(t)
			if !strings.Contains(database, "?") {
				database += "?sslmode=prefer" // scripts add settings with &
			}
			setURL(ts, database)
			psql, err := pgtest.Binary("psql")
			ts.Check(err)
			ts.Setenv("PATH", ts.Getenv("PATH")+string(os.PathListSeparator)+filepath.Dir(psql))
			ts.Setenv("PSQL", psql)
		},

		// mysql does the same for MySQL.
		"mysql": func(ts *testscript.TestScript, _ bool, _ []string) {
			config, err := mysql.ParseDSN(mysqltest.Database(t))
			ts.Check(err)
			setURL(ts, (&url.URL{
				Scheme: "mysql", User: url.UserPassword(config.User, config.Passwd), Host: config.Addr, Path: config.DBName,
			}).String())
		},

		// role sets ROLE and ROLE_URL to a login with no privileges.
		"role": func(ts *testscript.TestScript, _ bool, _ []string) {
			name, roleURL := pgtest.Role(t, ts.Getenv("DATABASE_URL"))
			ts.Setenv("ROLE", name)
			ts.Setenv("ROLE_URL", roleURL)
		},

		// deaf sets DEAF to an address that accepts connections and never answers.
		"deaf": func(ts *testscript.TestScript, _ bool, _ []string) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			ts.Check(err)
			ts.Defer(func() { _ = listener.Close() })
			ts.Setenv("DEAF", listener.Addr().String())
		},

		// sql QUERY [RESULT] runs SQL at DATABASE_URL and checks its result.
		"sql": func(ts *testscript.TestScript, _ bool, args []string) {
			if got := query(ts, args[0]); len(args) > 1 && got != args[1] {
				ts.Fatalf("got %q, want %q", got, args[1])
			}
		},

		// await QUERY repeats a query until it gives true.
		"await": func(ts *testscript.TestScript, _ bool, args []string) {
			for deadline := time.Now().Add(patience); query(ts, args[0]) != "t"; time.Sleep(20 * time.Millisecond) {
				if time.Now().After(deadline) {
					ts.Fatalf("never true: %s", args[0])
				}
			}
		},

		// json PATH=VALUE... checks that standard output is one JSON document with these values.
		"json": func(ts *testscript.TestScript, _ bool, args []string) {
			var document any
			ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &document))
			for _, arg := range args {
				path, want, _ := strings.Cut(arg, "=")
				if got := fmt.Sprint(lookUp(document, path)); got != want {
					ts.Fatalf("%s is %q, want %q", path, got, want)
				}
			}
		},

		// write FILE TEXT and setenv NAME TEXT take Go's escapes.
		"write": func(ts *testscript.TestScript, _ bool, args []string) {
			path := ts.MkAbs(unescape(ts, args[0]))
			ts.Check(os.MkdirAll(filepath.Dir(path), 0o777))
			ts.Check(os.WriteFile(path, []byte(unescape(ts, args[1])), 0o666))
		},
		"setenv": func(ts *testscript.TestScript, _ bool, args []string) { ts.Setenv(args[0], unescape(ts, args[1])) },

		// toolchain lets the script run the go command, with no network.
		"toolchain": func(ts *testscript.TestScript, _ bool, _ []string) {
			cache, err := exec.Command("go", "env", "GOCACHE").Output()
			ts.Check(err)
			for name, value := range map[string]string{
				"GOCACHE": strings.TrimSpace(string(cache)),
				"GOPROXY": "off",
				"GOFLAGS": "-buildvcs=false",
			} {
				ts.Setenv(name, value)
			}
		},
	}
}

func setURL(ts *testscript.TestScript, text string) {
	parsed, err := url.Parse(text)
	ts.Check(err)
	password, _ := parsed.User.Password()
	for name, value := range map[string]string{
		"DATABASE_URL": text, "DB_HOST": parsed.Hostname(),
		"DB_PORT": parsed.Port(), "DB_NAME": strings.TrimPrefix(parsed.Path, "/"),
		"DB_USER": parsed.User.Username(), "DB_PASSWORD": password,
	} {
		ts.Setenv(name, value)
	}
}

func query(ts *testscript.TestScript, sql string) string {
	out, err := exec.Command(ts.Getenv("PSQL"), "-XAtq", "-c", sql, ts.Getenv("DATABASE_URL")).CombinedOutput()
	if err != nil {
		ts.Fatalf("%s: %v: %s", sql, err, out)
	}
	return strings.TrimSpace(string(out))
}

func lookUp(value any, path string) any {
	for key := range strings.SplitSeq(path, ".") {
		switch container := value.(type) {
		case map[string]any:
			value = container[key]
		case []any:
			if i, err := strconv.Atoi(key); err == nil && i < len(container) {
				value = container[i]
			} else {
				value = len(container)
			}
		default:
			return nil
		}
	}
	return value
}

func unescape(ts *testscript.TestScript, text string) string {
	unquoted, err := strconv.Unquote(`"` + strings.ReplaceAll(text, `"`, `\"`) + `"`)
	ts.Check(err)
	return unquoted
}
