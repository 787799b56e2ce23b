package address_test

import (
	"net/netip"
	"net/url"
	"strings"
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
		"dns+", "dns+:80", "dns+10.0.0.1:80", "dns+redis://a", "dns+dns+a",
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

func TestShow(t *testing.T) {
	for text, want := range map[string]string{
		"a":                                  "a",
		"[::1]:80":                           "[::1]:80",
		"https://a:443":                      "https://a:443",
		"https://a:443/v3/SECRET":            "https://a:443",
		"https://SECRET:@a":                  "https://a",
		"dns+https://SECRET@a/v1":            "dns+https://a",
		"redis://:SE@CR:ET@a:6379":           "redis://a:6379",
		"mongodb://u:SECRET@a:1,b:2/db":      "mongodb://a:1,b:2",
		"jdbc:mysql://a;password=SECRET":     "jdbc:mysql://a",
		"pg://a/db?x=SECRET":                 "pg://a",
		"dns:///a:443":                       "dns://a:443",
		"user/SECRET@a:1521/db":              "a:1521",
		"u:SEC/R@ET@tcp(a:3306)/db":          "a:3306",
		`Server=a;Password="S; host=SECRET"`: "a",
		`pass='SE\' CRET' host=a port=5432`:  "a:5432",
		"Endpoint=sb://a/;AccessKey=SECRET":  "a",
		"pg://u:SEC/RET@a":                   "pg://xxxxx",
		"pg://a/db?password=x@SECRET":        "pg://xxxxx",
		"sqlserver://a;password=x@SECRET":    "sqlserver://xxxxx",
		"redis://a:1,password=x@SECRET":      "redis://xxxxx",
		"redis://a:1#x@SECRET":               "redis://xxxxx",
		"a:443/v3/key@SECRET":                "xxxxx",
		"u:p=x@SECRET":                       "xxxxx",
		"user:1SECRET":                       "xxxxx",
		"a:1:SECRET":                         "xxxxx",
		"a:1,b:2":                            "a:1,b:2",
		"[::ffff:10.0.0.1]:80":               "[::ffff:10.0.0.1]:80",
		"user:SECRET":                        "xxxxx",
		"user/SECRET":                        "xxxxx",
		"https://user:SECRET":                "https://xxxxx",
		"password=SECRET dbname=shop":        "xxxxx",
	} {
		assert.Equal(t, want, address.Show(text), text)
	}
}

func TestANameStandsForItsAddresses(t *testing.T) {
	v4, v6 := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("::1")
	for text, want := range map[string][2]string{
		"dns+http://a:81":       {"http://10.0.0.1:81", "http://[::1]:81"},
		"DNS+https://u:p@a/v1/": {"https://u:p@10.0.0.1/v1", "https://u:p@[::1]/v1"},
		"dns+a:6379":            {"10.0.0.1:6379", "[::1]:6379"},
	} {
		a := parse(t, text)
		assert.True(t, a.DNS)
		assert.Equal(t, want, [2]string{a.At(v4).Text, a.At(v6).Text})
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
		assert.NotContains(t, address.Show("https://user:SECRET@"+strings.ReplaceAll(text, "SECRET", "")), "SECRET")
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
