// Package pgtest runs a throwaway PostgreSQL server, and gives each test a
// database of its own.
//
// [Start] and [New] run a server. It listens on a loopback TCP port only, and
// its superuser has a random password. The server and its folder go away at
// [Server.Stop], or when the program ends in any other way, a panic or SIGKILL
// included. Under root it runs as the user nobody. The caller's PG* variables
// do not reach it.
//
// [Database], [Migrated] and [Role] work on a server that is already running, so
// that the tests of many packages can share one.
//
// # Binaries
//
// The first of these supplies the programs:
//
//   - the folder given to [WithBinaries], or else named by PGTEST_BIN;
//   - the folder of the postgres on PATH, with symbolic links resolved;
//   - the newest version where Debian, RHEL, Homebrew, Postgres.app or the
//     Windows installer puts it;
//   - PostgreSQL 18, which github.com/fergusstrange/embedded-postgres downloads
//     once into the user's cache folder.
//
// Only the last needs a network.
package pgtest
