// Command auditrelay keeps other services in step with a relational database.
package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Exit codes.
const (
	exitOK     = 0
	exitFailed = 1
	exitUsage  = 2
	exitFound  = 3
)

// errFound ends a command that ran, and has already printed what it found.
var errFound = errors.New("found a difference or a problem")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a, format := &app{stdout: stdout, stderr: stderr}, textLog
	root := &cobra.Command{
		Use:           "auditrelay",
		Short:         "Keep other services in step with a relational database, through Kafka",
		SilenceErrors: true,
		SilenceUsage:  true,

		PersistentPreRun: func(*cobra.Command, []string) { a.log = format.logger(stderr) },
	}
	root.PersistentFlags().StringVarP(&a.configPath, "config", "c", "auditrelay.yaml", "the config file")
	root.PersistentFlags().Var(&format, "log-format", "text or json")
	root.AddCommand(
		a.demoCommand(),
		a.initCommand(), a.triggersCommand(), a.schemasCommand(), a.kafkaCommand(), a.sinksCommand(), a.processorsCommand(),
		a.doctorCommand(), a.runCommand(), a.replayCommand(), a.backfillCommand(), a.verifyCommand(), a.tailCommand(),
		a.sqlCommand(), a.statusCommand(), a.traceCommand(), a.deadLettersCommand(), a.cursorCommand(),
	)
	a.addVersion(root)
	a.addCompletion(root)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errFound):
		return exitFound
	case !a.began:
		err = errCommandLine(command, err)
	case ctx.Err() != nil:
		err = errors.New("interrupted")
	}
	if bad, ok := errors.AsType[*config.Error](err); ok {
		err = health.Usagef("%w", bad).WithFix("%s", bad.Fix)
	}
	format.printError(stderr, err)
	if health.KindOf(err) == health.Usage {
		return exitUsage
	}
	return exitFailed
}

// errCommandLine makes a fix of the commands that cobra suggests, which it only lists in its error's text.
func errCommandLine(command *cobra.Command, err error) error {
	if message, commands, suggests := strings.Cut(err.Error(), "\n\nDid you mean this?\n"); suggests {
		return health.Usagef("%s", message).WithFix("did you mean %s?", strings.Join(strings.Fields(commands), " or "))
	}
	return health.Usagef("%w", err).WithFix("see `%s --help`", command.CommandPath())
}
