//go:build unix

package integration_test

import (
	"bufio"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var screenshots = flag.String("screenshots", "", "a directory in which to keep pictures of the status page")

// A browser is one tab of a headless Chromium, driven by the DevTools protocol
// over two pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	answers  *bufio.Reader
	session  string
	lastID   int

	requested, complaints []string // the addresses that the tab asked for, and its console's errors
}

type params map[string]any

func newBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("chromium is not on the PATH")
	}
	require.NoError(t, err)
	cmd := exec.Command(path, "--headless", "--remote-debugging-pipe", "--user-data-dir="+t.TempDir(),
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // As root, Chromium does not start without it.
	}
	theirCommands, commands, err := os.Pipe()
	require.NoError(t, err)
	answers, theirAnswers, err := os.Pipe()
	require.NoError(t, err)
	cmd.ExtraFiles = []*os.File{theirCommands, theirAnswers}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, cmd.Start())
	theirCommands.Close()
	theirAnswers.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // with its own children
		_ = cmd.Wait()
		commands.Close()
		answers.Close()
	})
	require.NoError(t, answers.SetReadDeadline(time.Now().Add(3*time.Minute)))

	b := &browser{t: t, commands: commands, answers: bufio.NewReader(answers)}
	tab := b.send("Target.createTarget", params{"url": "about:blank"}).TargetID
	b.session = b.send("Target.attachToTarget", params{"targetId": tab, "flatten": true}).SessionID
	for _, domain := range []string{"Log", "Network", "Runtime"} {
		b.send(domain+".enable", params{})
	}
	return b
}

// A result has the fields of all the answers that the tests read.
type result struct {
	TargetID, SessionID string
	Result              struct{ Value string }
	Data                []byte
}

// send waits for a command's answer, and notes the events that come before it.
func (b *browser) send(method string, p params) result {
	b.lastID++
	command := params{"id": b.lastID, "method": method, "params": p}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	require.NoError(b.t, err)
	_, err = b.commands.Write(append(text, 0))
	require.NoError(b.t, err)

	for {
		text, err := b.answers.ReadBytes(0)
		require.NoError(b.t, err, method)
		var message struct {
			ID     int
			Method string
			Result result
			Error  struct{ Message string }
			Params struct{ Request struct{ URL string } }
		}
		require.NoError(b.t, json.Unmarshal(text[:len(text)-1], &message))
		switch {
		case message.ID == b.lastID:
			require.Empty(b.t, message.Error.Message, method)
			return message.Result
		case message.Method == "Network.requestWillBeSent":
			b.requested = append(b.requested, message.Params.Request.URL)
		case slices.Contains([]string{"Log.entryAdded", "Runtime.exceptionThrown"}, message.Method):
			b.complaints = append(b.complaints, string(text))
		}
	}
}

// eval returns the value of a JavaScript expression as text, or "" if it throws.
func (b *browser) eval(expression string) string {
	return b.send("Runtime.evaluate", params{"expression": "String(" + expression + ")"}).Result.Value
}

func (b *browser) waitFor(condition string) {
	for deadline := time.Now().Add(time.Minute); b.eval(condition) != "true"; time.Sleep(50 * time.Millisecond) {
		require.True(b.t, time.Now().Before(deadline), "%s never held on this page:\n%s", condition, b.eval("document.body.innerText"))
	}
}

func (b *browser) open(address string) {
	b.send("Page.navigate", params{"url": address})
	b.waitFor(`document.readyState == "complete" && location.protocol == "http:"`)
}

func (b *browser) look(width int, colorScheme string) {
	b.send("Emulation.setDeviceMetricsOverride", params{"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false})
	b.send("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": colorScheme}}})
}

// press sends a key as a keyboard does, so that the browser's own handling of it runs too.
func (b *browser) press(key string, code int, text string) {
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.send("Input.dispatchKeyEvent", params{"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text})
	}
}

func (b *browser) search(text string) {
	b.eval(`(document.forms[0].key.focus(), document.forms[0].key.select())`)
	b.send("Input.insertText", params{"text": text})
	b.press("Enter", 13, "\r")
}

func (b *browser) screenshot(name string) {
	if *screenshots != "" {
		picture := b.send("Page.captureScreenshot", params{"captureBeyondViewport": true}).Data
		require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o600))
	}
}
