// Package databases holds no code, only the tests of bracesql and of the known errors on
// real servers and drivers.
package databases
