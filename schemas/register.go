package schemas

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
)

// Register registers the schemas that the registry lacks. It must come before
// anything that the Codec encodes is published.
func (c *Codec) Register(ctx context.Context) error {
	for _, s := range c.subjects {
		if err := s.register(ctx, c.registry); err != nil {
			return err
		}
	}
	return nil
}

// Registered reports whether the registry has all of the schemas.
func (c *Codec) Registered() bool {
	return !slices.ContainsFunc(c.subjects, func(s *subject) bool { return s.id == 0 })
}

func (s *subject) register(ctx context.Context, r *registry.Client) (err error) {
	if s.id == 0 {
		if s.id, err = r.Register(ctx, s.Subject, s.Schema); err != nil {
			return err
		}
	}
	r.Remember(s.id, s.parsed)
	return nil
}

// RegisteredFiles returns the Avro schemas that Register would use, in which kept and dropped
// fields have their earlier types. It writes nothing, and checks no compatibility.
func RegisteredFiles(ctx context.Context, r *registry.Client, e *entity.Entity) ([]File, error) {
	return filesOf(planWithHistory(ctx, r, e))
}

// planWithHistory fits a generated value schema to the earlier versions of its subject.
func planWithHistory(ctx context.Context, r *registry.Client, e *entity.Entity) (*Codec, error) {
	c, err := newCodec(e, nil)
	if err != nil || !c.generatesValue() {
		return c, err
	}
	if err := r.Require(); err != nil {
		return nil, err
	}
	earlier, err := r.Versions(ctx, c.value.Subject)
	if err != nil {
		return nil, err
	}
	return newCodec(e, earlier)
}

// Prepare checks an entity's schemas against the registry, and writes nothing. Its
// Codec reads no Avro key while the key's schema is not registered.
func Prepare(ctx context.Context, r *registry.Client, e *entity.Entity) (*Codec, error) {
	c, err := planWithHistory(ctx, r, e)
	if err != nil {
		return nil, err
	}
	c.registry = r
	for _, s := range c.subjects {
		if err := s.check(ctx, r); err != nil {
			return nil, err
		}
	}
	for _, s := range c.subjects {
		if s.id == 0 && !r.AutoRegister {
			return nil, s.notRegistered().WithFix("register the files from `auditrelay schemas print`, run where it can read the registry")
		}
	}
	return c, nil
}

func (s *subject) notRegistered() *health.Error {
	return health.Stopf("subject %s does not have the schema %s, and registry.auto_register is false", s.Subject, s.Name)
}

// needsNoCheck reports whether a schema is registered, and is a key's or the user's own.
// Whoever registered it has then answered for its history.
func (s *subject) needsNoCheck() bool { return s.id != 0 && (s.key || s.own != "") }

// check finds the schema's id if it has one, and compares the schema with the versions of its subject.
func (s *subject) check(ctx context.Context, r *registry.Client) (err error) {
	if s.id, err = r.FindID(ctx, s.Subject, s.Schema); err != nil || s.needsNoCheck() {
		return err
	}
	versions := s.earlier
	if versions == nil {
		if versions, err = r.Versions(ctx, s.Subject); err != nil {
			return err
		}
	}
	// Tools that register a file often reformat it or add properties, and the
	// registry then takes it for another schema.
	if s.id == 0 && (s.key || !r.AutoRegister) {
		if i := slices.IndexFunc(versions, s.equivalentTo); i >= 0 {
			s.id = versions[i].ID
		}
	}
	if s.needsNoCheck() {
		return nil
	}
	return s.checkAgainst(versions, "subject "+s.Subject)
}

func (s *subject) equivalentTo(v registry.Version) bool {
	return avro.Equivalent(v.Schema, s.parsed)
}

// checkAgainst says why s cannot follow the versions that a subject or a file holds.
// It is not for a key schema that is among them.
func (s *subject) checkAgainst(versions []registry.Version, holder string) error {
	if s.key && len(versions) > 0 {
		return s.keySchemaChanged(versions[len(versions)-1], holder)
	}
	for _, v := range slices.Backward(versions) {
		if v.Err == nil {
			v.Err = avro.Compatible(v.Schema, s.parsed)
		}
		if v.Err != nil {
			return s.incompatible(v)
		}
	}
	return nil
}

func (s *subject) keySchemaChanged(last registry.Version, holder string) error {
	message := health.Plain(holder + " holds another key schema than " + s.Name + ", so the bytes of every key would change")
	// A schema of the name that we generate is ours, from before the key changed.
	if s.own == "" && last.Schema != nil && last.Schema.Name == s.parsed.Name {
		if change := firstTypeChange(last.Schema, s.parsed); change != nil {
			return health.Stopf("%s: %w", message, change).WithFix("undo the change to the key, or %s", entity.NewEntityFix)
		}
		if s.audit {
			return health.Stopf("%s", message).WithFix("undo the change to the key, or %s", entity.NewEntityFix)
		}
	}
	err := health.Stopf("%s", message)
	if s.audit {
		return err.WithFix("undo the change to the key or to avro.namespace, or set topics.audit to a new name")
	}
	return err.WithFix("set avro.key_schema to the registered schema, undo the change to the key, or set topics.public to a new name")
}

// firstTypeChange describes the first field that two records have with different types.
func firstTypeChange(old, current *avro.Schema) error {
	for _, f := range current.Fields {
		if at := old.FieldFor(&f); at >= 0 && old.Base == avro.Record {
			if err := avro.Compatible(old.Fields[at].Schema, f.Schema); err != nil {
				return avro.InField(f.Name, err)
			}
		}
	}
	return nil
}

func (s *subject) incompatible(v registry.Version) error {
	err := health.Stopf("%s is not compatible with %s: %w", s.Name, v.Origin, v.Err)
	if s.result {
		return err.WithFix("give the changed field a new name, or insert into another topic")
	}
	if s.audit {
		return err.WithFix("undo the change to the key, or %s", entity.NewEntityFix)
	}
	if s.id != 0 { // we would not have registered it
		return err.WithFix("delete the version that has the new type, if no record uses it, or set topics.public to a new name")
	}
	return err.WithFix("%s, or set topics.public to a new name", s.ifOwn(
		"undo the change to "+s.own+", give the field a new name and a default",
		"undo the DDL, "+newFieldFix+", leave it out with `columns`"))
}

// ErrSchemaLost says that a schema id which is in records no longer stands for their
// schema, as after the registry has been wiped or restored from a backup.
var ErrSchemaLost = errors.New("the schema registry has lost a schema")

// Confirm asks the registry again for the ids that public records carry.
func (c *Codec) Confirm(ctx context.Context) error {
	for _, s := range c.subjects {
		if s.audit {
			continue
		}
		if err := s.confirm(ctx, c.registry, s.id); err != nil {
			return err
		}
	}
	return nil
}

// ConfirmKeys checks that keys which were written in the given KeyFormats can still be
// read. It needs no registered schemas: registering one in a registry that has been
// wiped could give an id that is in old records to another schema.
func (c *Codec) ConfirmKeys(ctx context.Context, audit, public string) error {
	for _, s := range c.subjects {
		format := public
		if s.audit {
			format = audit
		}
		var id int
		if _, err := fmt.Sscanf(format, "avro:%d", &id); err != nil || !s.key || s.id != 0 {
			continue
		}
		if err := s.confirm(ctx, c.registry, id); err != nil {
			return err
		}
	}
	return nil
}

func (s *subject) confirm(ctx context.Context, r *registry.Client, id int) error {
	if held, err := r.Holds(ctx, s.Subject, id, s.Schema, s.parsed); held || err != nil {
		return err
	}
	return fmt.Errorf("%w: id %d at %s no longer stands for %s of subject %s", ErrSchemaLost, id, r.Address, s.Name, s.Subject)
}
