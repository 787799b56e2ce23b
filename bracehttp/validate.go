package bracehttp

import "github.com/brace-go/brace/internal/validate"

// check words the errors of this package's configs.
const check validate.Package = "bracehttp"
