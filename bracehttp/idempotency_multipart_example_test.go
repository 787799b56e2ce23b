package bracehttp_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"

	"github.com/brace-go/brace/bracehttp"
)

// A client that builds a multipart upload again picks a new random boundary, so
// the bytes of its repeat differ. This Fingerprint compares the parts instead.
//
// A key that was stored under another Fingerprint answers its repeats with 422,
// so change the setting only where that can be borne for one TTL.
func ExampleIdempotency_multipart() {
	once := bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Scope:           func(*http.Request) string { return "acme" }, // from your authentication
		Fingerprint:     multipartFingerprint,
		MaxRequestBytes: 10 << 20,
	})
	upload := once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }))

	for _, content := range []string{"total 10", "total 10", "total 99"} {
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		file, _ := form.CreateFormFile("invoice", "march.txt")
		_, _ = io.WriteString(file, content)
		_ = form.Close()

		r := httptest.NewRequest(http.MethodPost, "/invoices", &body)
		r.Header.Set("Content-Type", form.FormDataContentType())
		r.Header.Set("Idempotency-Key", "march")
		w := httptest.NewRecorder()
		upload.ServeHTTP(w, r)
		fmt.Printf("%s: %d, replayed %q\n", content, w.Code, w.Header().Get("Idempotent-Replayed"))
	}
	// Output:
	// total 10: 201, replayed ""
	// total 10: 201, replayed "true"
	// total 99: 422, replayed ""
}

// multipartFingerprint lists the headers and a hash of each part, in order. Any
// body that is not well-formed multipart is compared byte for byte, as by default.
func multipartFingerprint(r *http.Request, body []byte) []byte {
	_, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	var list []byte
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF { // a wrapped EOF means that the body was cut short
			return list
		}
		if err != nil {
			return body
		}
		content := sha256.New()
		if _, err := io.Copy(content, part); err != nil {
			return body
		}
		list = fmt.Appendf(list, "%q %x\n", part.Header, content.Sum(nil))
	}
}
