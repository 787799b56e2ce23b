package bracehttp_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMultipartFingerprintIgnoresOnlyTheBoundary(t *testing.T) {
	fingerprint := func(contentType, body string) string {
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header.Set("Content-Type", contentType)
		return string(multipartFingerprint(r, []byte(body)))
	}
	form := func(boundary string, parts ...string) string {
		body := ""
		for _, part := range parts {
			body += "--" + boundary + "\r\n" + part + "\r\n"
		}
		return fingerprint(`Multipart/Form-Data; Boundary="`+boundary+`"`, body+"--"+boundary+"--\r\n")
	}
	const (
		note = "Content-Disposition: form-data; name=note\r\n\r\nhello"
		file = "Content-Disposition: form-data; name=f; filename=a.txt\r\nContent-Type: text/plain\r\n\r\n10"
	)
	first := form("one", note, file)
	assert.Equal(t, first, form("two", note, file))
	for name, parts := range map[string][]string{
		"content":      {note, file + "0"},
		"file name":    {note, "Content-Disposition: form-data; name=f; filename=b.txt\r\nContent-Type: text/plain\r\n\r\n10"},
		"content type": {note, "Content-Disposition: form-data; name=f; filename=a.txt\r\nContent-Type: text/csv\r\n\r\n10"},
		"order":        {file, note},
		"one more":     {note, file, note},
	} {
		assert.NotEqual(t, first, form("one", parts...), name)
	}

	for _, tc := range []struct{ contentType, body string }{
		{"application/json", `{"cents":10}`},
		{"", "cents=10"},
		{"multipart/form-data", "no boundary"},
		{"multipart/form-data; boundary=one", "no parts"},
		{"multipart/form-data; boundary=one", "--one\r\n" + file},
	} {
		assert.Equal(t, tc.body, fingerprint(tc.contentType, tc.body))
	}
}
