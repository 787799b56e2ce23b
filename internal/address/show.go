package address

import (
	"regexp"
	"strings"
)

// Hidden stands for an address in which no host can be told from a secret.
const Hidden = "xxxxx"

// port also matches the rest of an IPv6 address, from its first colon.
const port = `(:[\d:a-fA-F.-]*[\]\d:])+`

var (
	// plain is too simple to hold a secret beside its host, even if it is not valid.
	plain        = regexp.MustCompile(`^[\w+.-]*(://)?([\w.\[\] ,-]|` + port + `[ ,])*(` + port + `)?:?/?$`)
	scheme       = regexp.MustCompile(`^[a-zA-Z][\w+.-]*(:[a-z]+)*://`)
	hostList     = regexp.MustCompile(`^(([\w.-]+|\[[\w:.%]+\])(:\d+)?(,|$))+$`)
	hostThenPath = regexp.MustCompile(`^[\w.-]+:\d+/`)
	network      = regexp.MustCompile(`^tcp[46]?\((.*?)\)`) // as in MySQL's user:password@tcp(host)/db

	quoted      = regexp.MustCompile(`'(?:\\.|''|[^'])*'|"(?:\\.|""|[^"])*"|\{(?:\}\}|[^}])*\}`)
	hostSetting = regexp.MustCompile(`(?i)(?:^|[\s;])(?:host|server|data source|endpoint)\s*=\s*(?:\w+://|tcp:)?([\w.:,\[\]-]+)`)
	portSetting = regexp.MustCompile(`(?i)(?:^|[\s;])port\s*=\s*(\d+)(?:$|[\s;])`)
)

// Show returns the scheme, host and port of an address, which need not be valid. A
// secret can be in any other part.
func Show(text string) string {
	text = strings.Trim(text, " \t\"'")
	if plain.MatchString(text) {
		return text
	}
	prefix := scheme.FindString(text)
	rest := strings.TrimLeft(text[len(prefix):], "/")
	switch at := strings.LastIndexByte(rest, '@'); {
	case prefix == "" && hostSetting.MatchString(text):
		return showSettings(quoted.ReplaceAllString(text, ""))
	case prefix != "" && at >= 0 && strings.ContainsAny(rest[:at], "/?#;,"), prefix == "" && (at < 0 || strings.Contains(rest[:at], "=")):
		return prefix + Hidden // The host could be on either side of the @, or there is none.
	case prefix == "" && hostThenPath.MatchString(rest):
		return Hidden // The @ may be in the path.
	default:
		rest = network.ReplaceAllString(rest[at+1:], "$1")
	}
	if end := strings.IndexAny(rest, "/?#;"); end >= 0 {
		rest = rest[:end]
	}
	if !hostList.MatchString(rest) {
		return prefix + Hidden
	}
	return prefix + rest
}

// showSettings is for a list such as "host=db port=5432".
func showSettings(text string) string {
	host, port := hostSetting.FindStringSubmatch(text), portSetting.FindStringSubmatch(text)
	switch {
	case host == nil || !hostList.MatchString(host[1]):
		return Hidden
	case port == nil:
		return host[1]
	default:
		return host[1] + ":" + port[1]
	}
}
