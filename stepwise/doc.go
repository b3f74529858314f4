// Package stepwise is the policy that commits each migration by itself, up or
// down. It runs on PostgreSQL, SQLite and MySQL. It takes over the directory and the
// history of goose, golang-migrate, sql-migrate, dbmate, tern, Atlas, Prisma, Diesel
// or Flyway as they are.
//
// # Files
//
// A migration's file starts with its version, a number of up to 63 bits. Gaps
// are allowed. A down, which reverts the migration, is optional. It is written
// in any of these ways:
//
//	0001_users.up.sql and 0001_users.down.sql
//	0001_users.sql with "-- +goose Up" and "-- +goose Down"
//	0001_users.sql with "-- migrate:up" and "-- migrate:down"
//	0001_users.sql with "---- create above / drop below ----"
//	0001_users.sql with "-- +migrate Up" and "-- +migrate Down"
//	0001_users/up.sql and 0001_users/down.sql
//	V1__users.sql and U1__users.sql
//
// A file named R_name.sql is repeatable. Whenever anything runs, all such files
// run, after the numbered ones. [WithGo] adds a migration written in Go.
//
// # Transactions
//
// A migration commits together with its record, so a failure leaves the
// database at the migration before it. A file that cannot run in one
// transaction commits in parts, each with a note of how far the file has got.
// That is so if it has a statement such as CREATE INDEX CONCURRENTLY, several
// commits of its own, a directive such as "-- pawl:no-transaction", or DDL on
// MySQL. After a failure or an interruption, the next run goes on from that part.
// If some of the part's work may have been committed, it returns [ErrInterrupted]
// until [Migrator.Settle] has been told what became of it.
//
// # Other tools
//
// On a database that has another tool's history and none of pawl's, Migrate
// returns [ErrOtherHistory]. [Migrator.Adopt] or [WithAdoption] takes that
// history over. From then on pawl holds that tool's lock too whenever it
// migrates, and keeps its table up to date, so that either can be used. The tables
// of Prisma, Diesel and Flyway are only read.
package stepwise
