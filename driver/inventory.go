package driver

// Inventory writes SQL that finds the objects which a DROP has removed along with its
// target. Each method returns an expression for a [Change]'s NoteSQL, which gives a
// JSON array of [Dependent]. The schema and table arguments name the version table.
type Inventory interface {
	// ListSQL lists the objects that the open transaction has made or replaced, and gives
	// each the label. If all is set, it lists the other objects too.
	ListSQL(schema, table, label string, all bool) string

	// CheckSQL takes the JSON array from an earlier check, and adds to it the "objects" array of each note
	// in the table. It gives all those objects with Missing and Taken filled in, or null if none is Taken.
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

	// Needs maps the key of each object that this one depends on to that object's ID. An
	// object that is dropped and created again gets a new ID.
	Needs map[string]string `json:"needs"`

	// Missing is set if the object is gone. Taken is also set if everything that the object
	// needs still exists, and at least one of those things has been dropped and created again.
	Missing bool `json:"missing,omitempty"`
	Taken   bool `json:"taken,omitempty"`
}
