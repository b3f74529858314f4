package mysqlcatalog

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/verify/internal/reading"
	"github.com/pawlmigrate/pawl/verify/schema"
)

func TestACheckAndAForeignKeyOfOneNameAreBothKept(t *testing.T) {
	t.Parallel()
	root := reading.Root(schema.Table, "t")
	objects := parseTable(root, "CREATE TABLE `t` (`a` int(11) DEFAULT NULL CHECK (`a` > 0), "+
		"CONSTRAINT `a` FOREIGN KEY (`a`) REFERENCES `p` (`id`)) ENGINE=InnoDB")
	assert.Len(t, reading.Snapshot(rootMap{root.Key(): objects}), 4)
}
