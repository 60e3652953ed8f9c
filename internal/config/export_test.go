package config

// Backends is what the tests parse with.
var Backends []Backend
