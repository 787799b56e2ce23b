package bracegrpc

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// A methodSet holds "service/method", "service/*" and "*".
type methodSet map[string]bool

func newMethodSet(patterns []string) methodSet {
	set := make(methodSet, len(patterns))
	for _, pattern := range patterns {
		set[trimMethod(pattern)] = true
	}
	return set
}

func (s methodSet) has(fullMethod string) bool {
	if len(s) == 0 {
		return false
	}
	name := trimMethod(fullMethod)
	service, _, _ := strings.Cut(name, "/")
	return s[name] || s[service+"/*"] || s["*"]
}

func trimMethod(name string) string { return strings.TrimPrefix(strings.TrimSpace(name), "/") }

func validateMethods(field string, patterns []string) error {
	var errs []error
	for i, pattern := range patterns {
		name := trimMethod(pattern)
		service, method, _ := strings.Cut(name, "/")
		if name == "*" || protoreflect.FullName(service).IsValid() && (method == "*" || protoreflect.Name(method).IsValid()) {
			continue
		}
		errs = append(errs, fmt.Errorf(`bracegrpc: %s[%d] is %q; want "/package.Service/Method", "/package.Service/*" or "*"`, field, i, pattern))
	}
	return errors.Join(errs...)
}

// declaredLevel returns the idempotency_level option of a method whose
// generated code is linked into the program.
func declaredLevel(fullMethod string) descriptorpb.MethodOptions_IdempotencyLevel {
	name := protoreflect.FullName(strings.Replace(trimMethod(fullMethod), "/", ".", 1))
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(name)
	var options *descriptorpb.MethodOptions
	if method, ok := found.(protoreflect.MethodDescriptor); ok {
		options, _ = method.Options().(*descriptorpb.MethodOptions)
	}
	return options.GetIdempotencyLevel()
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
