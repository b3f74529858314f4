// Package examples holds no code. Its folders are programs and packages that use
// pawl as anyone else would, and its tests check what it is like to depend on the
// module.
package examples
