package bracehttp

import (
	"mime/multipart"
	"net/http"
)

// serveCopy runs h on a copy of a request. Every middleware that makes one must
// use it: net/http removes a multipart form's temporary files only if the form
// was parsed on the original.
func serveCopy(h http.Handler, w http.ResponseWriter, r *http.Request) {
	defer removeFormFiles(r, r.MultipartForm)
	h.ServeHTTP(w, r)
}

// removeFormFiles leaves an inherited form to the handler that parsed it.
func removeFormFiles(r *http.Request, inherited *multipart.Form) {
	if r.MultipartForm != nil && r.MultipartForm != inherited {
		_ = r.MultipartForm.RemoveAll() // net/http ignores this error too
	}
}
