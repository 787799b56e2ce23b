package bracehttp

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/brace-go/brace/dedup"
)

// identify works out the scope, key and fingerprint of r, or why it is refused.
// It leaves r with a body that can be read again.
func (h *idempotentHandler) identify(w http.ResponseWriter, r *http.Request) (dedup.Request, *problem) {
	refuse := func(status int, code, detail string) (dedup.Request, *problem) {
		return dedup.Request{}, &problem{Status: status, Code: code, Detail: detail}
	}
	lines := r.Header.Values(headerKey)
	if len(lines) == 0 {
		return refuse(http.StatusBadRequest, "idempotency-key-missing", "This request needs an Idempotency-Key header.")
	}
	key, err := dedup.ParseKey(lines...)
	if err != nil {
		return refuse(http.StatusBadRequest, "idempotency-key-malformed", fmt.Sprintf("The Idempotency-Key header is malformed: %v.", err))
	}

	body, err := io.ReadAll(http.MaxBytesReader(w, cmp.Or[io.ReadCloser](r.Body, http.NoBody), int64(h.cfg.MaxRequestBytes)))
	if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
		return refuse(http.StatusRequestEntityTooLarge, "idempotency-request-too-large",
			fmt.Sprintf("The body of a request with an Idempotency-Key may have at most %d bytes.", tooLarge.Limit))
	}
	if err != nil {
		return refuse(http.StatusBadRequest, "idempotency-request-unreadable", "The request's body could not be read to its end.")
	}
	rewind := func() { r.Body = io.NopCloser(bytes.NewReader(body)) }
	defer rewind()

	content := body
	if len(body) == 0 {
		content = []byte(r.PostForm.Encode()) // an outer handler's ParseForm consumes the body
	}
	rewind() // Scope may read it too
	scope := h.cfg.Scope(r)
	if scope == "" {
		return refuse(http.StatusBadRequest, "idempotency-scope-missing", "An Idempotency-Key can be used only by an identified caller.")
	}
	if h.cfg.Fingerprint != nil {
		rewind()
		content = h.cfg.Fingerprint(r, content)
	}
	return dedup.Request{Scope: scope, Key: key, Payload: digestRequest(r, content)}, nil
}

// digestRequest is a stored format. It leaves out the host and the headers,
// which differ between one attempt and the next.
func digestRequest(r *http.Request, content []byte) []byte {
	target := r.URL
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		target = sent // http.StripPrefix can give two routes the same r.URL
	}
	uri := target.RequestURI()
	digest := sha256.New()
	fmt.Fprintf(digest, "brace/http/v1:%s %d:%s", r.Method, len(uri), uri)
	digest.Write(content)
	return digest.Sum(nil)
}
