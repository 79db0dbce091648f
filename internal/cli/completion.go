package cli

import "github.com/spf13/cobra"

func (a *app) addCompletions(root *cobra.Command) { root.CompletionOptions.HiddenDefaultCmd = true }
