// Package adoption tests stepwise against goose, golang-migrate and tern
// themselves. It is in this module so that they stay out of pawl's go.mod.
package adoption
