package screen

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

func TestTheBarOfAJob(t *testing.T) {
	job := engine.JobStatus{File: "2_mail.sql", Line: 4, Rows: 1234567, Percent: 42.9, TimeLeft: 90 * time.Second}
	assert.Equal(t, "[########------------] 42%, 1,234,567 rows, 1m30s left: 2_mail.sql:4",
		workLine(engine.WorkProgress{JobStatus: job}))
	assert.Equal(t, "working, in another process: index",
		workLine(engine.WorkProgress{JobStatus: engine.JobStatus{File: "index"}, Elsewhere: true}))
}

func TestALogHearsOnlyOfChangesToAJob(t *testing.T) {
	var log strings.Builder
	p := NewProgress(New(&log))
	running, done := engine.JobStatus{State: driver.JobRunning}, engine.JobStatus{State: driver.JobDone}
	p.Event(engine.WorkProgress{JobStatus: running, Changed: true})
	p.loggedAt = time.Now().Add(time.Hour)
	p.Event(engine.WorkProgress{JobStatus: running})
	p.Event(engine.WorkProgress{JobStatus: done, Changed: true})
	assert.Equal(t, 2, strings.Count(log.String(), "\n"))
}
