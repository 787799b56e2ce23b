//go:build unix

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracedebug"
)

const markup = `<img src=x onerror="document.title='ran'"></script>`

// troubledRegistry returns a page on which payments is down, and a group has
// members with awkward keys.
func troubledRegistry(t *testing.T) (*brace.Registry, http.Handler) {
	fragile := brace.Config{Retry: brace.RetryConfig{Disabled: true}, Breaker: brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Hour}}
	registry, err := brace.NewRegistry(brace.RegistryConfig{
		Dependencies: map[string]brace.Config{"accounts": {}, "payments": fragile, "search": {Endpoints: []string{"https://me:4242@a.example", "b.example"}}, markup: {}},
		Groups:       map[string]brace.GroupConfig{"webhooks": {Member: fragile}},
	})
	require.NoError(t, err)
	page := bracedebug.NewHandler(registry)

	fail := func(context.Context) error { return errors.New("the secret card 4242") }
	succeed := func(context.Context) error { return nil }
	accounts, _ := registry.Dependency("accounts")
	payments, _ := registry.Dependency("payments")
	webhooks, _ := registry.Group("webhooks")
	for i := range 1000 {
		_ = accounts.Do(t.Context(), succeed)
		_ = payments.Do(t.Context(), fail)
		_ = webhooks.For(fmt.Sprintf("shop-%d.example", i)).Do(t.Context(), succeed)
	}
	for _, key := range []string{"dead.example", markup, strings.Repeat("long", 100)} {
		_ = webhooks.For(key).Do(t.Context(), fail)
	}
	return registry, page
}

func TestStatusPageInChromium(t *testing.T) {
	b := newBrowser(t)
	registry, page := troubledRegistry(t)
	var broken atomic.Bool
	mux := http.NewServeMux()
	mux.Handle("/ops/", http.StripPrefix("/ops/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if broken.Load() {
			fmt.Fprint(w, "A proxy asks you to log in.")
		} else {
			page.ServeHTTP(w, r)
		}
	})))
	server := httptest.NewServer(mux)
	defer server.Close()
	address := server.URL + "/ops/some/where"
	const names = `[...document.querySelectorAll("tbody th bdi")].map(e => e.textContent).join(" ")`

	t.Log("The worst comes first, and names and keys are text.")
	b.open(address)
	assert.Equal(t, "payments webhooks accounts "+markup+" search", b.eval(names))
	assert.Contains(t, b.eval("document.title"), "1 down · 1 degraded")
	assert.Equal(t, "0", b.eval("document.images.length"))
	assert.NotContains(t, b.eval("document.documentElement.outerHTML"), "4242")

	t.Log("It fits every screen, in the reader's colours.")
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		for _, width := range []int{320, 768, 1140, 1440} {
			b.look(width, scheme)
			assert.Equal(t, "0", b.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth"), "at %d pixels", width)
			backgrounds[b.eval("getComputedStyle(document.body).backgroundColor")] = true
			b.screenshot(fmt.Sprint(scheme, "-", width))
		}
	}
	assert.Len(t, backgrounds, 2)

	t.Log("It refreshes itself, but not while text is selected.")
	b.eval(`getSelection().selectAllChildren(document.querySelector("tbody th bdi"))`)
	search, _ := registry.Dependency("search")
	search.Breaker().ForceOpen()
	b.waitFor(`!document.getElementById("held").hidden`)
	assert.Equal(t, "payments", b.eval("getSelection()"))
	b.eval("getSelection().empty()")
	b.waitFor(`document.title.startsWith("2 down")`)
	assert.Contains(t, b.eval(names), "payments search webhooks")

	t.Log("It says when its figures are old, and recovers.")
	broken.Store(true)
	b.waitFor(`document.body.innerText.includes("The process does not answer")`)
	assert.Contains(t, b.eval(names), "payments")
	b.screenshot("stale")
	broken.Store(false)
	b.waitFor(`document.getElementById("stale").hidden && document.title.startsWith("2 down")`)

	t.Log("Its form and link keep the path that it is mounted at.")
	b.search("shop-777")
	b.waitFor(`document.body?.innerText.includes("shop-777.example closed")`)
	assert.Equal(t, address+"?key=shop-777", b.eval("location"))
	assert.Equal(t, address+"?format=json&key=shop-777", b.eval("document.links[0].href"))

	t.Log("It has loaded nothing else, and its policy lets no other script run.")
	assert.Empty(t, b.complaints)
	require.NotEmpty(t, b.requested)
	for _, requested := range b.requested {
		assert.True(t, strings.HasPrefix(requested, address) || strings.HasPrefix(requested, "data:"), requested)
	}
	b.eval(`document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = true"}))`)
	assert.Equal(t, "undefined", b.eval("window.ran"))
}

func TestASearchOnAPhoneShowsItsMatchesInView(t *testing.T) {
	b := newBrowser(t)
	_, page := troubledRegistry(t)
	server := httptest.NewServer(page)
	defer server.Close()
	b.look(375, "light")
	b.open(server.URL)
	find := func(text, count, match string) {
		b.search(text)
		b.waitFor(fmt.Sprintf(`document.querySelector("#matches h2")?.innerText.startsWith(%q)`, count+" for "+text))
		assert.Equal(t, "true", b.eval(fmt.Sprintf(`[...document.querySelectorAll("#matches bdi")].some(e =>
			e.innerText == %q && e.getBoundingClientRect().top > 0 && e.getBoundingClientRect().bottom < innerHeight)`, match)), text)
	}
	cleared := func() {
		b.waitFor(`!document.getElementById("matches") && document.body.innerText.includes("dead.example open")`)
		assert.Equal(t, server.URL+"/", b.eval("location"))
		assert.Empty(t, b.eval("document.forms[0].key.value"))
	}

	find("shop-777", "1 match", "shop-777.example")
	b.screenshot("search")
	find("shop-7", "111 matches", "shop-7.example")
	find("b.example", "1 match", "#2 b.example")
	find("accounts", "1 match", "accounts")

	t.Log("Escape clears it, in the box or out of it, and so does the link.")
	b.press("Escape", 27, "")
	cleared()
	b.open(server.URL + "/?key=shop-777")
	b.eval(`document.forms[0].key.focus()`)
	b.press("Escape", 27, "")
	cleared()
	find("shop-777", "1 match", "shop-777.example")
	b.eval(`document.getElementById("clear").click()`)
	cleared()

	t.Log("It works while the page is paused.")
	b.eval(`document.getElementById("pause").click()`)
	find("shop-778", "1 match", "shop-778.example")
	assert.Empty(t, b.complaints)
}

func TestAHeldPageWarnsWhenTheProcessStops(t *testing.T) {
	b := newBrowser(t)
	_, page := troubledRegistry(t)
	for name, tc := range map[string]struct{ hold, stillHeld string }{
		"paused":   {`document.getElementById("pause").click()`, `document.getElementById("pause").checked`},
		"selected": {`getSelection().selectAllChildren(document.querySelector("tbody th bdi"))`, `getSelection() == "payments"`},
	} {
		server := httptest.NewServer(page)
		b.open(server.URL)
		b.waitFor(fmt.Sprintf("location.origin == %q && !document.getElementById('pause').parentElement.hidden", server.URL))
		b.eval(tc.hold)
		b.waitFor(`!document.getElementById("held").hidden`)
		shown := b.eval(`document.querySelector("#summary time").innerText`)
		server.Close()

		b.waitFor(`!document.getElementById("stale").hidden`)
		assert.Equal(t, "The process does not answer. These figures are from "+shown+".", b.eval(`document.getElementById("stale").innerText`), name)
		assert.Equal(t, "No answer · brace", b.eval("document.title"), name)
		assert.Equal(t, "true", b.eval(tc.stillHeld), name)
	}
}
