package main

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/service"
)

// addCompletion adds the completion command, and must come after the other
// commands. It replaces Cobra's, which answers an unknown shell with its help and
// exit code 0, so that the help ends up in the user's completion file.
func (a *app) addCompletion(root *cobra.Command) {
	shell := func(name, load string, write func(io.Writer) error) *cobra.Command {
		return a.command(name, "Load it with: "+load, func(context.Context, []string) error { return write(a.stdout) })
	}
	root.AddCommand(group("completion", "Print a shell's completion script",
		shell("bash", "source <(auditrelay completion bash)", func(w io.Writer) error { return root.GenBashCompletionV2(w, true) }),
		shell("zsh", "source <(auditrelay completion zsh)", root.GenZshCompletion),
		shell("fish", "auditrelay completion fish | source", func(w io.Writer) error { return root.GenFishCompletion(w, true) }),
		shell("powershell", "auditrelay completion powershell | Out-String | Invoke-Expression", root.GenPowerShellCompletionWithDesc),
	))
	a.completeArguments(root)
}

// completeArguments offers the config's flows wherever a command's first argument
// is one. No argument is a file, which is what a shell would offer.
func (a *app) completeArguments(c *cobra.Command) {
	for _, sub := range c.Commands() {
		a.completeArguments(sub)
	}
	c.ValidArgsFunction = func(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		use := strings.Fields(c.Use)
		if len(args) > 0 || len(use) < 2 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		var refs []string
		for _, kind := range service.Kinds() {
			if c.Parent().Name() == kind.Plural {
				refs = append(refs, a.flowNames(kind, "")...)
			} else if strings.HasPrefix(typed, kind.Prefix) && slices.Contains(strings.Split(use[1], "|"), kind.Prefix+kind.Placeholder) {
				refs = append(refs, a.flowNames(kind, kind.Prefix)...)
			}
		}
		return slices.DeleteFunc(refs, func(ref string) bool { return !strings.HasPrefix(ref, typed) }), cobra.ShellCompDirectiveNoFileComp
	}
}

func (a *app) flowNames(kind flow.Kind, prefix string) (names []string) {
	cfg, err := service.Load(a.configPath, kind.NeedsToList)
	if err != nil {
		return nil // The command will say what is wrong.
	}
	for _, name := range kind.Names(cfg) {
		names = append(names, prefix+name)
	}
	return names
}
