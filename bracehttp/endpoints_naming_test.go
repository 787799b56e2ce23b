package bracehttp_test

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// inMemory returns a client whose every request goes to h.
func inMemory(p brace.Policy, h http.HandlerFunc) *http.Client {
	return &http.Client{Transport: bracehttp.NewTransport(p, bracehttp.TransportConfig{Base: handlerAsBase(h)})}
}

func echoURL(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprint(w, r.URL.Scheme, "://", r.Host, r.URL.RequestURI(), " ", r.Header.Get("Authorization"))
}

func TestARequestForTheDependencysNameGoesToItsEndpoints(test *testing.T) {
	t := newWire(test, 1)
	c := inMemory(dependency(t, brace.Config{Endpoints: []string{"http://u:p@a.test:81/v1"}}), echoURL)
	assert.Equal(t, "http://a.test:81/v1/items?q=1 Basic dTpw", t.get(c, "http://origin/items?q=1").body)
	assert.Equal(t, "http://a.test:81/v1/ mine", t.get(c, "http://ORIGIN:80/", "Authorization", "mine").body)
	assert.Equal(t, "http://origin:81/ ", t.get(c, "http://origin:81/").body)
	assert.Equal(t, "http://origin.test/ ", t.get(c, "http://origin.test/").body)

	err := t.get(c, "https://origin/items").err
	assert.ErrorContains(t, err, "none of the endpoints of origin takes https")
	assert.True(t, brace.NotSent(err))
}

func TestURLsMayGoOnNamingAnEndpointThatHasBeenReplaced(test *testing.T) {
	t := newWire(test, 1)
	d := dependency(t, brace.Config{Endpoints: []string{"http://old:secret@pod-0.test/v1"}})
	c := inMemory(d, echoURL)
	for i := 1; i <= 4200; i += 100 {
		var pods []string
		for j := range 100 {
			pods = append(pods, fmt.Sprintf("http://pod-%d.test/v2", i+j))
		}
		require.NoError(t, d.Update(brace.Config{Endpoints: pods}))
		assert.Regexp(t, `^http://pod-[1-9]\d*.test/v2/items $`, t.get(c, "http://old:secret@pod-0.test/v1/items").body)
	}
	require.NoError(t, d.Update(brace.Config{Endpoints: []string{"http://last.test"}}))
	assert.Equal(t, "http://last.test/items ", t.get(c, "http://pod-0.test/v1/items").body)
	assert.Equal(t, "http://pod-1.test/v2/items ", t.get(c, "http://pod-1.test/v2/items").body, "one that nobody uses is forgotten in the end")
}

func TestAnEndpointsCookieComesBack(test *testing.T) {
	t := newWire(test, 1)
	for attributes, paths := range map[string]struct{ with, without string }{
		"":                                    {"/app/cart/x", "/app/y"},
		"; Domain=shop.test; Path=/api/v2":    {"/app/y", "/other"},
		";domain=.EU.shop.test ; PATH=/api/":  {"/app/y", "/other"},
		"; Path=/api/v2/cart/; HttpOnly":      {"/app/cart", "/app/carts"},
		"; Path=/":                            {"/app", ""},
		"; Domain=elsewhere.test; Path=/":     {"", "/app/cart/x"},
		"; Domain=shop.test; Path=/unrelated": {"", "/app/cart/x"},
	} {
		d := dependency(t, brace.Config{Endpoints: []string{"http://front.example/app"}})
		require.NoError(t, d.Update(brace.Config{Endpoints: []string{"http://eu.shop.test/api/v2"}}))
		c := inMemory(d, answer(http.StatusOK, "Set-Cookie", "session=1"+attributes))
		c.Jar, _ = cookiejar.New(nil)
		t.get(c, "http://front.example/app/cart/login")
		for path, want := range map[string]int{paths.with: 1, paths.without: 0} {
			if path != "" {
				assert.Len(t, c.Jar.Cookies(&url.URL{Scheme: "http", Host: "front.example", Path: path}), want, "%s at %s", attributes, path)
			}
		}
	}
}

func TestAnEndpointThatSaysNoQuicklyDoesNotAttractCalls(test *testing.T) {
	for _, gap := range []time.Duration{2 * time.Millisecond, 100 * time.Millisecond, time.Minute, time.Hour} {
		synctest.Test(test, func(test *testing.T) {
			t := newWire(test, 1)
			var notFound atomic.Int64
			c := inMemory(dependency(t, brace.Config{Endpoints: []string{"a.test", "b.test", "c.test"}}), func(w http.ResponseWriter, r *http.Request) {
				if r.Host == "a.test" {
					notFound.Add(1)
					w.WriteHeader(http.StatusNotFound)
					return
				}
				time.Sleep(50 * time.Millisecond)
			})
			every(gap, 900, func(int) { t.get(c, "http://origin/") })
			assert.LessOrEqual(t, notFound.Load(), int64(300), gap)
		})
	}
}
