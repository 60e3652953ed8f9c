package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

// Section is a set of the file's top-level parts.
type Section uint

// The sections that a command can ask for.
const (
	SourceSection Section = 1 << iota
	KafkaSection
	RegistrySection // left zero if nothing uses Avro
	HTTPSection
	EntitiesSection
	// Several of EntitiesSection, SinksSection and ProcessorsSection ask for whichever
	// of them the file has. Without entities, it then needs no source either.
	SinksSection
	SinkURLs
	ProcessorsSection
	ProcessorURLs
	// QuerySections are the registry and the processors, where the file has them.
	QuerySections
)

// maxFileSize bounds the config and each schema file that it names.
const maxFileSize = 1 << 20

// Error is a mistake in a config. It never holds a value that could be a secret.
type Error struct {
	File    string
	Line    int // 0 if it concerns the whole file
	Message string
	Fix     string
}

func (e *Error) Error() string {
	switch {
	case e.File == "":
		return e.Message
	case e.Line == 0:
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Load reads the file at path, as Parse does.
func Load(path string, need Section, lookupEnv func(string) (string, bool), backends []Backend) (*Config, error) {
	text, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &Error{File: path, Message: "no such file",
			Fix: "name the config with --config, or write one with: auditrelay init --url URL --table TABLE"}
	}
	if err != nil {
		return nil, &Error{File: path, Message: err.Error(), Fix: "give --config a readable YAML file"}
	}
	return Parse(path, text, need, lookupEnv, backends)
}

// Parse reads a config. Keys are checked everywhere, but values and their
// ${VARIABLES} only in the sections that are needed. Schema files are found
// relative to the folder of name. URLs are checked against the back ends, if any
// are given. Every error is an *Error.
func Parse(name string, text []byte, need Section, lookupEnv func(string) (string, bool), backends []Backend) (*Config, error) {
	node, err := parseYAML(text)
	if err != nil {
		err.File = name
		return nil, err
	}
	if lookupEnv == nil {
		lookupEnv = func(string) (string, bool) { return "", false }
	}
	r := &reader{file: name, lookupEnv: lookupEnv, backends: backends}
	top := value{r: r, node: node, line: node.Line}.fields("name", "source", "kafka", "registry", "http", "entities", "sinks", "processors")
	need = need.among(top)
	if need&QuerySections != 0 && top.get("processors").given() {
		need |= ProcessorsSection
	}

	c := &Config{File: name, Name: readName(top.get("name"))}
	c.Source = section(top.get("source"), need&SourceSection != 0, readSource)
	c.Kafka = section(top.get("kafka"), need&KafkaSection != 0, readKafka)
	c.HTTP = section(top.get("http"), need&HTTPSection != 0, readHTTP)

	var avro bool // entities call for a registry even if they are not needed themselves
	c.Entities = section(top.get("entities"), need&EntitiesSection != 0, func(v value) []Entity {
		entities := readEntities(v, c.Name)
		avro = slices.ContainsFunc(entities, Entity.UsesAvro)
		return entities
	})
	c.Sinks = section(top.get("sinks"), need&SinksSection != 0, func(v value) []Sink { return readSinks(v, need&SinkURLs != 0) })
	c.Processors = section(top.get("processors"), need&ProcessorsSection != 0, func(v value) []Processor {
		return readProcessors(v, need&ProcessorURLs != 0)
	})

	registry := top.get("registry")
	avro = avro || len(c.Processors) > 0
	for _, s := range c.Sinks {
		// A key whose format is to be detected may turn out to be Avro.
		avro = avro || s.Format == FormatAvro || s.KeyFormat == FormatAvro || s.KeyFormat == "" && registry.given()
	}
	c.Registry = section(registry, need&QuerySections != 0 && registry.given() || need&RegistrySection != 0 && avro, readRegistry)
	if r.err != nil {
		return nil, r.err
	}
	return c, nil
}

// among narrows a need for several kinds of work to those that the file has. If it
// has none, the first is the one that it is said to lack.
func (need Section) among(top mapping) Section {
	var asked, given Section
	for kind, key := range map[Section]string{EntitiesSection: "entities", SinksSection: "sinks", ProcessorsSection: "processors"} {
		asked |= need & kind
		if top.get(key).given() {
			given |= need & kind
		}
	}
	if given == 0 {
		given = asked & -asked
	}
	if asked&^given&EntitiesSection != 0 {
		need &^= SourceSection
	}
	return need &^ (asked &^ given)
}

// section reads a section even if it is not needed, so that a misspelt key is
// found by whichever command runs first.
func section[T any](v value, needed bool, read func(value) T) (zero T) {
	v.unused = !needed
	if result := read(v); needed {
		return result
	}
	return zero
}

// readFile stops one byte past maxFileSize, which is enough to refuse the file.
// Its errors do not repeat the path.
func readFile(path string) (text []byte, err error) {
	f, err := os.Open(path)
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(f, maxFileSize+1))
		_ = f.Close() // it was only read
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return text, err
}
