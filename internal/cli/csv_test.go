package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoCellIsAFormula(t *testing.T) {
	var out strings.Builder
	require.NoError(t, WriteCSV(&out, [][]string{{"=1+1", "+a", "-a", "@SUM(A1)", "\t=1", "＝1"}, {"a=1", "12", "", "=a,b"}}))
	require.Equal(t, "'=1+1,'+a,'-a,'@SUM(A1),'\t=1,'＝1\na=1,12,,\"'=a,b\"\n", out.String())
}
