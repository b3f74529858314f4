package stepwise

// keptText is how many bytes of checked sections a directory keeps in memory. A file that does not
// fit is read again for each run, so that memory does not grow with the history.
const keptText = 2 << 20

// reading names a section of a migration, and how it was read.
type reading struct {
	dir             direction
	adoptedFromTern bool
}

// read returns a section, or nil for a down that the migration does not have. The runs of a fleet all get the same one.
func (d *directory) read(m *migration, dir direction, adoptedFromTern bool) (*section, error) {
	m.reading.Lock()
	defer m.reading.Unlock()
	key := reading{dir, adoptedFromTern}
	if s, found := m.sections[key]; found {
		return s, nil
	}
	s, err := d.readAnew(m, dir, adoptedFromTern)
	if s == nil || err != nil {
		return s, err
	}
	if size := int64(max(len(s.Written), len(s.SQL))); d.kept.Add(size) > keptText {
		d.kept.Add(-size)
		return s, nil
	}
	if m.sections == nil {
		m.sections = map[reading]*section{}
	}
	s.kept, m.sections[key] = true, s
	return s, nil
}

// isCheckpoint reports whether the migration is one of Atlas's checkpoints. It reads the file only once.
func (m *migration) isCheckpoint() bool {
	m.reading.Lock()
	defer m.reading.Unlock()
	if m.checkpoint == nil {
		m.checkpoint = new(m.directory.listed.IsCheckpoint(&m.Migration))
	}
	return *m.checkpoint
}
