// SPDX-License-Identifier: GPL-2.0-only
/*
 * frames CARD send TO FROM TEXT   sends one Ethernet frame, from any address
 * frames CARD show                prints the text of each such frame that the card gets,
 *                                 until one has "end"
 */

#include <arpa/inet.h>
#include <err.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* IEEE 802 keeps it for experiments. */
#define TYPE	0x88b5

static struct {
	struct ether_addr to, from;
	unsigned short type;
	char text[64];
} frame;

int main(int argc, char **argv)
{
	struct sockaddr_ll card = { .sll_family = AF_PACKET, .sll_protocol = htons(TYPE) };
	struct packet_mreq all = { .mr_type = PACKET_MR_PROMISC };
	int fd = socket(AF_PACKET, SOCK_RAW, 0);

	if (argc != 3 && argc != 6)
		errx(2, "usage: frames CARD show, or frames CARD send TO FROM TEXT");
	card.sll_ifindex = if_nametoindex(argv[1]);
	all.mr_ifindex = card.sll_ifindex;
	if (bind(fd, (struct sockaddr *)&card, sizeof(card)) ||
	    setsockopt(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &all, sizeof(all)))
		err(1, "%s", argv[1]);

	if (argc == 6) {
		if (!ether_aton_r(argv[3], &frame.to) || !ether_aton_r(argv[4], &frame.from))
			errx(2, "bad address");
		frame.type = htons(TYPE);
		snprintf(frame.text, sizeof(frame.text), "%s", argv[5]);
		return write(fd, &frame, sizeof(frame)) != sizeof(frame);
	}
	puts("listening");
	do {
		fflush(stdout);
		if (read(fd, &frame, sizeof(frame)) < 0)
			err(1, "read");
		printf("%.63s\n", frame.text);
	} while (strcmp(frame.text, "end"));
	return 0;
}
