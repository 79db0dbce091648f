package mask_test

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/output/mask"
)

func TestWhatIsHiddenAndWhatStays(t *testing.T) {
	var m mask.Mask
	m.AddSecret("PIN", "42")
	m.AddSecret("SSH", "-----BEGIN-----\nAAAABBBBCCCC\n-----END-----\n")
	m.AddFingerprints(mask.FingerprintsOf("former-value"))
	for _, entry := range []string{
		"AWS_SECRET_ACCESS_KEY=/wJalrXUtnFEMI", "DATABASE_URL=postgres://u:p@db", "DB_PASS=abcd", "HOME=/home/user-a", "PATH=.:/usr/bin", "USER=user-long-name",
		"SEED=1234", "TOKENIZERS_PARALLELISM=no",
	} {
		m.AddVariable(entry)
	}
	for text, want := range map[string]string{
		"PIN=42 at step 42":                                       "PIN=** at step 42",
		"  AAAABBBBCCCC\r\n":                                      "  ************\r\n",
		"former-value, former-valuX, former-value":                "************, former-valuX, ************",
		"/wJalrXUtnFEMI postgres://u:p@db abcd":                   "************** ***************** ****",
		"/home/user-a/train.py .:/usr/bin user-long-name 1234 no": "/home/user-a/train.py .:/usr/bin user-long-name 1234 no",
	} {
		if got := string(m.Apply([]byte(text), false)); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestAValueThatIsCutInTwoShowsFiveBytesAtMost(t *testing.T) {
	const value = "0123456789abcdefghijklmnopqrstuv"
	var m mask.Mask
	m.AddSecret("TOKEN", value)
	text := []byte("-- " + value + " --")
	for cut := range text {
		shown := string(m.Apply(text[:cut], false)) + string(m.Apply(text[cut:], true))
		if len(shown) != len(text) || len(strings.Trim(strings.ReplaceAll(shown, "*", ""), "- ")) > 5 {
			t.Errorf("cut at %d, it shows as %q", cut, shown)
		}
	}
}

func TestAShortInheritedPasswordIsHiddenAfterItsName(t *testing.T) {
	var m mask.Mask
	m.AddVariable("DB_PASS=abc")
	if got := string(m.Apply([]byte("DB_PASS=abc abc"), false)); got != "DB_PASS=*** abc" {
		t.Errorf("it shows as %q", got)
	}
}

func TestASettingThatOnlySoundsSecretLeavesResultsReadable(t *testing.T) {
	var m mask.Mask
	for _, entry := range []string{"TOKENIZERS_PARALLELISM=false", "MAX_NEW_TOKENS=4096", "TOKEN=7391"} {
		m.AddVariable(entry)
	}
	if got := string(m.Apply([]byte("converged: false, loss: 0.4096, 7391"), false)); got != "converged: false, loss: 0.4096, ****" {
		t.Errorf("it shows as %q", got)
	}
}
