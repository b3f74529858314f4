package driver

// Inventory writes SQL that tells what a DROP has taken with it. Each method returns
// an expression for a [Change]'s NoteSQL, which gives a JSON array of [Dependent].
// The schema and the table are the version table's.
type Inventory interface {
	// ListSQL lists, under a label, the objects that the open transaction has made
	// or replaced. With all it lists the others too.
	ListSQL(schema, table, label string, all bool) string

	// CheckSQL takes a JSON array from an earlier check, and adds the array that each
	// note in the table has as "objects". It gives them all with Missing and Taken
	// filled in, or null if none is Taken.
	CheckSQL(schema, table, earlier string) string
}

// Dependent is an object that depends on others.
type Dependent struct {
	Label string `json:"label"`

	// Key is the object's kind and full name, and Name is its own name.
	Key  string `json:"key"`
	Name string `json:"name"`

	// Made is set if the transaction that listed the object had made or replaced it.
	Made bool `json:"made"`

	// Needs gives, by key, an ID for each object that it depends on. One that is dropped
	// and created again has another ID.
	Needs map[string]string `json:"needs"`

	// Missing is set if the object is gone. Taken is set too if all that it needs is
	// there, and some of that has been dropped and created again.
	Missing bool `json:"missing,omitempty"`
	Taken   bool `json:"taken,omitempty"`
}
