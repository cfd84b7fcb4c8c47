// SPDX-License-Identifier: GPL-2.0-only
/*
 * Runs scripts in the lab's host for host.py, one at a time, over a UART.
 * Both sides send frames: a type byte, a little-endian 32-bit size, the data.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum frame {
	READY = 'h',
	RUN = 'r',
	RUN_ON_TERMINAL = 't',
	INPUT = 'i',
	OUTPUT = 'o',
	EXIT = 'x',
};

static int port;

static void write_all(int fd, const char *data, size_t size)
{
	for (ssize_t done; size; data += done, size -= done) {
		done = write(fd, data, size);
		if (done < 0)
			err(1, "write");
	}
}

static void read_all(char *data, size_t size)
{
	for (ssize_t done; size; data += done, size -= done) {
		done = read(port, data, size);
		if (done <= 0)
			err(1, "read");
	}
}

static void send_frame(char type, const char *data, uint32_t size)
{
	write_all(port, &type, 1);
	write_all(port, (char *)&size, sizeof(size));
	write_all(port, data, size);
}

/* Gives the data with a NUL after it, for the caller to free. */
static char *receive_frame(char *type, uint32_t *size)
{
	char *data;

	read_all(type, 1);
	read_all((char *)size, sizeof(*size));
	data = calloc((size_t)*size + 1, 1);
	if (!data)
		err(1, "calloc");
	read_all(data, *size);
	return data;
}

static ssize_t forward_output(int from)
{
	char data[4096];
	ssize_t size = read(from, data, sizeof(data));

	if (size > 0)
		send_frame(OUTPUT, data, size);
	return size;
}

static void forward_input(int to)
{
	uint32_t size;
	char type;
	char *data = receive_frame(&type, &size);

	/* The terminal may have closed, which ends the script but not the agent. */
	if (type == INPUT && write(to, data, size) < 0)
		warn("input");
	free(data);
}

static pid_t fork_with_pipe(int *output)
{
	int ends[2];
	pid_t child;

	if (pipe2(ends, O_CLOEXEC))
		err(1, "pipe");
	child = fork();
	if (!child) {
		setsid();
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
		dup2(ends[1], STDOUT_FILENO);
		dup2(ends[1], STDERR_FILENO);
	}
	close(ends[1]);
	*output = ends[0];
	return child;
}

/* Background jobs still hold the pipe, and would die of SIGPIPE without a reader. */
static void discard_later_output(int output)
{
	char data[4096];

	if (fork()) {
		wait(NULL);
		return;
	}
	if (!fork())
		while (read(output, data, sizeof(data)) > 0)
			;
	_exit(0);
}

static void run(const char *script, int on_terminal)
{
	int output, status, left = 0;
	pid_t child = on_terminal ? forkpty(&output, NULL, NULL, NULL) : fork_with_pipe(&output);
	struct pollfd fds[3];
	ssize_t size;
	char code;

	if (child < 0)
		err(1, "fork");
	if (!child) {
		execl("/bin/sh", "sh", "-c", script, NULL);
		err(126, "/bin/sh");
	}

	fds[0] = (struct pollfd){ syscall(SYS_pidfd_open, child, 0), POLLIN, 0 };
	fds[1] = (struct pollfd){ output, POLLIN, 0 };
	fds[2] = (struct pollfd){ port, POLLIN, 0 };
	if (fds[0].fd < 0)
		err(1, "pidfd_open");
	while (poll(fds, 3, -1) < 0 || !fds[0].revents) {
		if (fds[1].revents && forward_output(output) <= 0)
			fds[1].fd = -1;
		if (fds[2].revents)
			forward_input(output);
	}
	waitpid(child, &status, 0);
	close(fds[0].fd);

	/* Only what is there now: a background job may never stop writing. */
	poll(&fds[1], 1, 0);
	ioctl(output, FIONREAD, &left);
	while (left > 0 && (size = forward_output(output)) > 0)
		left -= size;
	if (!on_terminal && fds[1].fd >= 0 && !(fds[1].revents & POLLHUP))
		discard_later_output(output);
	close(output);

	code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	send_frame(EXIT, &code, 1);
}

int main(int argc, char **argv)
{
	struct termios raw;

	if (argc != 2)
		errx(2, "usage: lab-agent UART");
	port = open(argv[1], O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (port < 0 || tcgetattr(port, &raw))
		err(1, "%s", argv[1]);
	cfmakeraw(&raw);
	tcsetattr(port, TCSANOW, &raw);
	send_frame(READY, NULL, 0);

	for (;;) {
		uint32_t size;
		char type;
		char *data = receive_frame(&type, &size);

		if (type == RUN || type == RUN_ON_TERMINAL)
			run(data, type == RUN_ON_TERMINAL);
		free(data);
	}
}
