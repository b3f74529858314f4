package verify

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// reencoding is a change of character set or collation on MySQL.
type reencoding struct{ from, to schema.Encoding }

// reencodings returns the changes in a column, or in a routine's result and parameters.
func reencodings(before, after *schema.Object) (changes []reencoding) {
	add := func(from, to schema.Encoding) {
		if from != to && from.Charset != "" && to.Charset != "" {
			changes = append(changes, reencoding{from, to})
		}
	}
	switch {
	case before == nil || after == nil:
	case before.Column != nil:
		add(before.Column.Encoding, after.Column.Encoding)
	case before.Function != nil:
		was, now := before.Function.Charsets, after.Function.Charsets
		for i := range min(len(was), len(now)) {
			add(schema.Encoding{Charset: was[i]}, schema.Encoding{Charset: now[i]})
		}
	}
	return changes
}

// recode asks the server what each change of encoding does to text.
func recode(
	ctx context.Context, db *scratch.Database, upgrades []rehearsal.Upgrade,
) (recodings map[reencoding]scratch.Recoding, err error) {
	recodings = map[reencoding]scratch.Recoding{}
	for _, upgrade := range upgrades {
		for _, change := range upgrade.Changes {
			// The steps on the way show which statement is to blame.
			for _, edit := range change.Edits {
				for _, r := range reencodings(change.Before, edit.Object) {
					if _, known := recodings[r]; known {
						continue
					}
					if recodings[r], err = db.Recode(ctx, r.from, r.to); err != nil {
						return nil, err
					}
				}
			}
		}
	}
	return recodings, nil
}

// encodingHazards returns the hazard of a column or a routine that no longer takes all the text that it did.
func (j *judge) encodingHazards(before, after *schema.Object) []hazard {
	for _, r := range reencodings(before, after) {
		effect := j.recodings[r]
		one := func(fix, format string, args ...any) []hazard {
			return []hazard{{before.String() + " " + fmt.Sprintf(format, args...), fix}}
		}
		switch {
		case effect.Lost != 0:
			return one(obeyFirst, "changes from the character set %s to %s, which refuses or mangles characters "+
				"that the previous release may still write, such as %#U", r.from.Charset, r.to.Charset, effect.Lost)
		case before.Column == nil:
		case outgrows(before.Type, after.Type, effect.Widths):
			return one("give it a larger type, as CONVERT TO CHARACTER SET does",
				"changes from the character set %s to %s, in which the longest texts that the previous release "+
					"may write no longer fit a %s", r.from.Charset, r.to.Charset, after.Type)
		case effect.Merged[0] != "" && j.isInUniqueKey(after):
			return one(obeyFirst, "is in a unique key, and its new collation takes %q and %q to be equal, "+
				"so it refuses rows that the previous release may still write", effect.Merged[0], effect.Merged[1])
		}
	}
	return nil
}

// byteLimits leaves out longtext, whose limit no client can reach.
var byteLimits = map[string]int{"tinytext": 1<<8 - 1, "text": 1<<16 - 1, "mediumtext": 1<<24 - 1}

// outgrows reports whether a text that fills the old type can be too long for the new.
func outgrows(oldType, newType string, widths []scratch.Width) bool {
	limit, isLimited := byteLimits[newType]
	return isLimited && slices.ContainsFunc(widths, func(width scratch.Width) bool {
		characters := byteLimits[oldType] / width.From
		if _, length := splitType(oldType); length != nil {
			characters = length[0]
		}
		return characters*width.To > limit
	})
}

func (j *judge) isInUniqueKey(column *schema.Object) bool {
	return slices.ContainsFunc(j.partsAfter[column.Parent], func(part *schema.Object) bool {
		return part.IsUnique() && slices.Contains(part.Columns(), column.Local)
	})
}
