// SPDX-License-Identifier: GPL-2.0-only
/*
 * Proposes a link for each pair of guests whose images name peers. Only Rcore reads
 * those names, and it refuses the pairs that do not name each other.
 */

#include <linux/irq.h>

#include "common/refusal.h"
#include "links/links.h"
#include "ordinary/ordinary.h"

/* Those guests, by their VM slots. Under RCU, each one's VM and vCPUs stay too. */
static DEFINE_XARRAY(guests);
/* The same in the order of their launches, so that a link goes back to the older of two twins. */
static LIST_HEAD(by_age);
/* Serialises all changes. It nests inside a VM's lock. */
static DEFINE_MUTEX(lock);

static void wake(struct kvm_vcpu *vcpu)
{
	WRITE_ONCE(vcpu->arch.krustvm.has_news, true);
	/* Orders that before the kick's look at the vCPU, as a request would. */
	smp_mb();
	kvm_vcpu_kick(vcpu);
}

/*
 * A guest has chosen @vcpu_id, so there may be no such vCPU. If that is the calling one, Rcore
 * shows it the news as it next runs, and a kick in a quick exit would leave it deaf to others.
 */
void krustvm_wake_listener(u64 vm_slot, u64 vcpu_id)
{
	struct krustvm_guest *guest;
	struct kvm_vcpu *vcpu;

	rcu_read_lock();
	guest = xa_load(&guests, vm_slot);
	vcpu = guest ? kvm_get_vcpu_by_id(guest->kvm, vcpu_id) : NULL;
	if (vcpu && vcpu != kvm_get_running_vcpu())
		wake(vcpu);
	rcu_read_unlock();
}

/* Links come and go rarely, and Rcore does not say whose have. */
static void wake_all(void)
{
	struct krustvm_guest *guest;
	struct kvm_vcpu *vcpu;
	unsigned long i;

	list_for_each_entry(guest, &by_age, among_peers) {
		kvm_for_each_vcpu(i, vcpu, guest->kvm)
			wake(vcpu);
	}
}

/* Returns whether one of the two has that link to a third guest. */
static bool propose(struct krustvm_guest *client, struct krustvm_guest *service)
{
	/* KVM's handler for this one does nothing, so a kick that reaches the host is harmless. */
	u64 ppi = irqd_to_hwirq(irq_get_irq_data(kvm_vgic_global_state.maint_irq));
	unsigned int tries = 0;
	int error;

	do
		error = krustvm_hypercall(KRUSTVM_CALL_VM_LINK, client->handle, service->handle,
					  ppi, 0);
	while (error == KRUSTVM_E_POOL_EMPTY && krustvm_make_room_in_pool(&tries));
	if (error == KRUSTVM_E_POOL_EMPTY)
		krustvm_user_err("%s cannot reach its service %s: the page-table pool is used up; boot with a larger krustvm.reserve=",
				 client->image.name, service->image.name);
	return error == KRUSTVM_E_EXISTS;
}

static void propose_all(struct krustvm_guest *guest)
{
	struct krustvm_guest *other;

	list_for_each_entry(other, &by_age, among_peers) {
		if (other == guest)
			continue;
		guest->has_rival |= propose(guest, other);
		guest->has_rival |= propose(other, guest);
	}
}

/* @guest has just been launched. */
int krustvm_add_links(struct krustvm_guest *guest)
{
	int ret;

	if (!guest->has_peers)
		return 0;
	if (guest->kvm->arch.vgic.vgic_model != KVM_DEV_TYPE_ARM_VGIC_V3) {
		krustvm_vmm_err("a service and its clients each need a GICv3; use -M virt,gic-version=3 on a host that has one");
		return -EOPNOTSUPP;
	}
	mutex_lock(&lock);
	ret = xa_err(xa_store(&guests, guest->id, guest, GFP_KERNEL));
	if (!ret) {
		list_add_tail(&guest->among_peers, &by_age);
		propose_all(guest);
	}
	if (guest->has_rival)
		krustvm_vmm_err("VM %d waits for a link: another VM with the name %s, or with a peer's, has it; stop that one",
				guest->id, guest->image.name);
	wake_all();
	mutex_unlock(&lock);
	return ret;
}

/* Rcore has ended @guest and its links. Its VM slot is not free yet. */
void krustvm_remove_links(struct krustvm_guest *guest)
{
	struct krustvm_guest *other;

	if (!guest->has_peers || xa_load(&guests, guest->id) != guest)
		return;
	mutex_lock(&lock);
	xa_erase(&guests, guest->id);
	list_del(&guest->among_peers);
	list_for_each_entry(other, &by_age, among_peers) {
		if (other->has_rival)
			propose_all(other);
	}
	wake_all();
	mutex_unlock(&lock);
	synchronize_rcu_expedited();
}
