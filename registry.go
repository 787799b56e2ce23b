package brace

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/brace-go/brace/internal/validate"
)

// RegistryConfig is a whole file of settings. A config's Name may be left out,
// since its key is its name.
type RegistryConfig struct {
	Dependencies map[string]Config      `json:"dependencies" yaml:"dependencies"`
	Groups       map[string]GroupConfig `json:"groups" yaml:"groups"`
}

// A Registry holds a service's dependencies and groups by name, so that one file
// can set them all and one page can show them. The zero value is empty and ready
// to use. It is safe for concurrent use.
type Registry struct {
	mu           sync.Mutex
	dependencies map[string]*Dependency
	groups       map[string]*Group
	observers    []Observer
}

// NewRegistry returns a registry with a new dependency or group for each of cfg's.
// Its error names each one that is wrong, and the field.
func NewRegistry(cfg RegistryConfig) (*Registry, error) {
	r := new(Registry)
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(cfg.Dependencies)) {
		c := cfg.Dependencies[name]
		err := errors.Join(c.named(name), c.Validate())
		if err == nil {
			d, _ := New(c) // It is valid.
			err = r.Add(d)
		}
		errs = append(errs, about("dependency", name, err))
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Groups)) {
		c := cfg.Groups[name]
		err := errors.Join(c.Member.named(name), c.Validate())
		if err == nil {
			err = r.AddGroup(NewGroup(c))
		}
		errs = append(errs, about("group", name, err))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return r, nil
}

// Add takes in a dependency that was made in code. Its name must be new.
func (r *Registry) Add(d *Dependency) error {
	if d == nil {
		return check.Want(false, "Add's dependency", "nil", "one that New or Observe returned")
	}
	return add(r, &r.dependencies, d, d.reporter.ledger)
}

// AddGroup is [Registry.Add] for a group.
func (r *Registry) AddGroup(g *Group) error {
	if g == nil {
		return check.Want(false, "AddGroup's group", "nil", "one that NewGroup returned")
	}
	return add(r, &r.groups, g, g.ledger)
}

func add[T *Dependency | *Group](r *Registry, to *map[string]T, v T, l *ledger) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dependencies[l.dependency] != nil || r.groups[l.dependency] != nil {
		return fmt.Errorf("brace: the registry already has a dependency or group named %q", l.dependency)
	}
	if *to == nil {
		*to = make(map[string]T)
	}
	(*to)[l.dependency] = v
	l.addObservers(r.observers...)
	return nil
}

// Dependency returns the dependency of that name, if there is one.
func (r *Registry) Dependency(name string) (d *Dependency, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, ok = r.dependencies[name]
	return d, ok
}

// Group returns the group of that name, if there is one.
func (r *Registry) Group(name string) (g *Group, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g, ok = r.groups[name]
	return g, ok
}

// Names returns the names of all dependencies and groups, sorted.
func (r *Registry) Names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	names := slices.AppendSeq(slices.Collect(maps.Keys(r.dependencies)), maps.Keys(r.groups))
	slices.Sort(names)
	return names
}

// Observe tells o of the events of every dependency and group that the registry
// has or will have, beside their own observers. It panics if o is nil.
func (r *Registry) Observe(o Observer) {
	validate.Must(check.Want(o != nil, "Observe's observer", "nil", "a function"))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observers = append(r.observers, o)
	for _, d := range r.dependencies {
		d.reporter.addObservers(o)
	}
	for _, g := range r.groups {
		g.ledger.addObservers(o)
	}
}

// Apply updates each dependency and group that cfg names, as [Dependency.Update]
// does, and leaves the others as they are. If anything in cfg is wrong it changes
// nothing, and the error names each dependency and field. A name that the registry
// does not have is wrong, so that a misspelt one cannot pass for a change.
//
// Each that cfg names has an [EventUpdate]. If cfg is refused, all in the registry have.
func (r *Registry) Apply(cfg RegistryConfig) error {
	err := r.apply(cfg)
	for _, l := range r.ledgers() {
		_, asDependency := cfg.Dependencies[l.dependency]
		_, asGroup := cfg.Groups[l.dependency]
		if err != nil || asDependency || asGroup {
			l.updated(err, reasonInvalid)
		}
	}
	return err
}

// Reject is for a reload that fails before [Registry.Apply], as when its file cannot be
// parsed. It changes nothing, but tells the observers, and so the status page, that new
// settings were refused with err. It does nothing if err is nil.
func (r *Registry) Reject(err error) {
	if err == nil {
		return
	}
	for _, l := range r.ledgers() {
		l.updated(err, reasonUnreadable)
	}
}

// ledgers returns those of all dependencies and groups, in the order of their names.
func (r *Registry) ledgers() (all []*ledger) {
	for _, name := range r.Names() {
		if d, ok := r.Dependency(name); ok {
			all = append(all, d.reporter.ledger)
		} else if g, ok := r.Group(name); ok {
			all = append(all, g.ledger)
		}
	}
	return all
}

func (r *Registry) apply(cfg RegistryConfig) error {
	updates.Lock()
	defer updates.Unlock()
	var changes []func()
	var errs []error
	plan := func(kind, name string, known bool, prepare func() (func(), error)) {
		var err error
		if known {
			var apply func()
			apply, err = prepare()
			changes = append(changes, apply)
		} else {
			err = fmt.Errorf("brace: the registry has no such %s; its names are %q", kind, r.Names())
		}
		errs = append(errs, about(kind, name, err))
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Dependencies)) {
		d, ok := r.Dependency(name)
		plan("dependency", name, ok, func() (func(), error) { return d.prepare(cfg.Dependencies[name]) })
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Groups)) {
		g, ok := r.Group(name)
		plan("group", name, ok, func() (func(), error) { return g.prepare(cfg.Groups[name]) })
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for _, apply := range changes {
		apply()
	}
	return nil
}

// about says on each line of err which dependency or group it concerns.
func about(kind, name string, err error) error {
	if err == nil {
		return nil
	}
	prefix := "brace: " + kind + " " + strconv.Quote(name) + ": "
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		lines[i] = prefix + strings.TrimPrefix(line, "brace: ")
	}
	return errors.New(strings.Join(lines, "\n"))
}
