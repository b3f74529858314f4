package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// fleet is the nodes of one program on one database, behind a load balancer.
// One goroutine starts and stops nodes, and any number make calls.
type fleet struct {
	style       style
	programs    string
	databaseURL string

	mu       sync.Mutex
	serving  []*node
	calls    int
	failures []string

	longestCall time.Duration
}

// node is one replica.
type node struct {
	release   int
	processes []*process
	client    *http.Client
	underWay  sync.WaitGroup
	answered  atomic.Int64
}

// start returns once a new node is taking calls.
func (f *fleet) start(ctx context.Context, release int) (*node, error) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}, Timeout: time.Minute}
	n := &node{release: release, client: client}
	for _, args := range f.style.processes {
		p, err := f.startProcess(ctx, release, args...)
		if err != nil {
			f.stop(ctx, n)
			return nil, err
		}
		n.processes = append(n.processes, p)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.serving = append(f.serving, n)
	return n, nil
}

func (f *fleet) startProcess(ctx context.Context, release int, args ...string) (*process, error) {
	args = append([]string{"-release", strconv.Itoa(release)}, args...)
	return startProcess(ctx, f.databaseURL, filepath.Join(f.programs, f.style.program), args...)
}

// stop takes a node out of the balancer, lets its calls finish, and ends it. Each error
// that its processes logged counts as a failed call.
func (f *fleet) stop(ctx context.Context, n *node) {
	f.drain(n)
	for _, p := range slices.Backward(n.processes) {
		for _, failure := range p.stop(ctx) {
			f.fail(n, failure)
		}
	}
}

// kill is like stop, but gives the node's processes no warning.
func (f *fleet) kill(n *node) {
	f.drain(n)
	for _, p := range n.processes {
		p.kill()
	}
}

func (f *fleet) drain(n *node) {
	f.mu.Lock()
	f.serving = slices.DeleteFunc(f.serving, func(other *node) bool { return other == n })
	f.mu.Unlock()
	n.underWay.Wait()
	n.client.CloseIdleConnections()
}

func (f *fleet) stopAll(ctx context.Context) {
	for _, n := range f.nodes() {
		f.stop(ctx, n)
	}
}

// nodes returns the nodes that take calls, oldest first.
func (f *fleet) nodes() []*node {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.serving)
}

// call sends a request to any node, once, and reports whether the answer
// was the one wanted. A result that is still waiting is no failure.
func (f *fleet) call(method, path, body, want string) bool {
	f.mu.Lock()
	f.calls++
	n := f.serving[rand.N(len(f.serving))]
	n.underWay.Add(1)
	f.mu.Unlock()
	defer n.underWay.Done()
	defer n.answered.Add(1)

	began := time.Now()
	status, answer, err := n.send(method, path, body)
	f.mu.Lock()
	f.longestCall = max(f.longestCall, time.Since(began))
	f.mu.Unlock()
	switch {
	case err != nil:
		f.fail(n, err.Error())
	case status == http.StatusOK && answer == want, status == http.StatusAccepted:
		return true
	default:
		f.fail(n, fmt.Sprintf("%s %s: status %d, %q", method, path, status, answer))
	}
	return false
}

func (f *fleet) fail(n *node, failure string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures = append(f.failures, fmt.Sprintf("release %d: %s", n.release, failure))
}

// counts returns the calls made so far, and how many have failed.
func (f *fleet) counts() (calls, failed int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.calls, len(f.failures)
}

// serve waits until every node has answered some more calls.
func (f *fleet) serve(ctx context.Context, calls int64) error {
	goals := map[*node]int64{}
	for _, n := range f.nodes() {
		goals[n] = n.answered.Load() + calls
	}
	for n, goal := range goals {
		if err := until(ctx, func() (bool, error) { return n.answered.Load() >= goal, nil }); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) send(method, path, body string) (status int, answer string, err error) {
	address := n.processes[len(n.processes)-1].address
	request, err := http.NewRequest(method, "http://"+address+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	response, err := n.client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// ran lists the files that the node ran as it started.
func (n *node) ran() []string { return n.processes[0].ran }

func until(ctx context.Context, condition func() (bool, error)) error {
	for {
		if met, err := condition(); met || err != nil {
			return err
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
