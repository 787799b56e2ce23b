package address_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/internal/address"
)

func parse(t *testing.T, text string) address.Address {
	a, err := address.Parse(text)
	require.NoError(t, err, text)
	return a
}

var (
	valid = []string{
		"a", "a:80", ":6379", "10.0.0.1:5432", "[::1]:80", "::1", "http:80", "https://a", "HTTP://A:8080/v1/", "https://u:p@a",
		"dns:///a:443", "unix:/run/a.sock", "/run/a.sock", "postgres://u:p@a/db?sslmode=disable", "mongodb://a:1,b:2",
		"host=a port=5432", "u:p@tcp(a:3306)/db", "jdbc:mysql://a", "eu-west-1",
	}
	malformed = []string{
		"", " \t", `""`, "a b", "a:1, b:2", "a\nb", "a:", "a:0", "a:65536", "a:-1", "[::1", "://a", "redis://", "http://", "https:/a",
		"http//a", "http://:80", "http://a:port", "http://a:99999", "http://a/%zz", "http://a?x=1", "http://a/#top", "http://a,b",
	}
)

func TestParse(t *testing.T) {
	for _, text := range valid {
		assert.Equal(t, text, parse(t, text).Text)
		assert.Equal(t, text, parse(t, ` "`+text+`" `).Text)
	}
	for _, text := range malformed {
		_, err := address.Parse(text)
		assert.Error(t, err, "%q", text)
	}
}

func TestSpellingsOfOneAddressAreAlike(t *testing.T) {
	canonical := func(text string) string { return parse(t, text).Canonical() }
	assert.Equal(t, canonical("https://a"), canonical("HTTPS://A:443/"))
	assert.Equal(t, canonical("a:1"), canonical(" A:1"))
	assert.NotEqual(t, canonical("https://a/x"), canonical("https://a/X"))
	assert.NotEqual(t, canonical("https://a"), canonical("http://a"))
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"https://a:443/v1":             "https://a:443/v1",
		"nats://t0ken@a:4222":          "nats://xxxxx@a:4222",
		`Server=a;Password="s; e";x=1`: "Server=a;Password=xxxxx;x=1",
		"Server=a;Pwd={s;e}}t};x=1":    "Server=a;Pwd=xxxxx;x=1",
		"Server=a;Password=s e;x=1":    "Server=a;Password=xxxxx;x=1",
		`host=a password='s\' e' x=1`:  "host=a password=xxxxx x=1",
		"host=a password=s&e user=u":   "host=a password=xxxxx user=u",
		"db://a?passwd=s&auth=e&x=1":   "db://a?passwd=xxxxx&auth=xxxxx&x=1",
		"redis://:s3@cr:et@a:6379":     "redis://:xxxxx@a:6379",
		"https://t0ken@a":              "https://xxxxx@a",
		"Endpoint=a;AccessKey=k=":      "Endpoint=a;AccessKey=xxxxx",
		"u:secret@tcp(a:3306)/db":      "u:xxxxx@tcp(a:3306)/db",
		"host=a password='s e' user=u": "host=a password=xxxxx user=u",
		"pg://a/db?Password=secret&x=": "pg://a/db?Password=xxxxx&x=",
	} {
		assert.Equal(t, want, address.Redact(text))
	}
}

func TestMove(t *testing.T) {
	for _, c := range []struct{ from, to, request, want string }{
		{"https://a", "https://b:8443", "https://A:443/x?q=1", "https://b:8443/x?q=1"},
		{"http://a/v1/", "http://b/api", "http://a/v1/x%2Fy", "http://b/api/x%2Fy"},
		{"http://a/v1", "http://b", "http://a/v1", "http://b"},
		{"http://a", "https://b", "http://a/x", "https://b/x"},
		{"a:1", "b:2", "https://a:1/x", "https://b:2/x"},
		{"a", "b", "http://a:80/x", "http://b/x"},
		{"https://a", "http://b", "https://a/x", ""},
		{"http://a", "http://b", "https://a/x", ""},
		{"http://a", "unix:/b", "http://a/x", ""},
		{"http://a", "http://b", "http://a:81/x", ""},
		{"http://a", "http://b", "http://sub.a/x", ""},
		{"http://a", "http://b", "http://a@other/x", ""},
		{"http://a/v1", "http://b", "http://a/v10", ""},
		{"http://a/v1", "http://b/api", "http://a/v1/../admin", ""},
		{"http://a/v1", "http://b/api", "http://a/v1/x/%2E%2e/%2e./admin", ""},
		{"http://a", "http://b/api", "http://a/../admin", ""},
		{"http://a/v1", "http://b/api", "http://a/v1/x/../y..", "http://b/api/x/../y.."},
		{"a", "b", "ftp://a/x", ""},
	} {
		index, to := address.Index{}, parse(t, c.to)
		index.Add(parse(t, c.from))
		u, err := url.Parse(c.request)
		require.NoError(t, err)
		got := ""
		if from, ok := index.Find(u); ok && to.Serves(u) {
			got = to.Move(u, from).String()
		}
		assert.Equal(t, c.want, got, "%+v", c)
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range append(valid, malformed...) {
		f.Add(text)
	}
	home, _ := address.Parse("https://home/v1")
	request := &url.URL{Scheme: "https", Host: "home", Path: "/v1/x"}
	f.Fuzz(func(t *testing.T, text string) {
		a, err := address.Parse(text)
		if err != nil || !a.Serves(request) {
			return
		}
		moved, index := a.Move(request, home), address.Index{}
		assert.Equal(t, "https", moved.Scheme)
		index.Add(a)
		from, found := index.Find(moved)
		require.True(t, found)
		assert.Equal(t, request.String(), home.Move(moved, from).String())
	})
}
