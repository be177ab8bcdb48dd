#include "api/alias.h"

#include "api/extension.h"

struct alias {
	struct tide_context context;
	struct tide_list member; /* of its original's aliases */
};

static struct fid *original_of(struct fid *fid)
{
	return &tide_context_of(fid)->original->fid.fid;
}

static int close_alias(struct fid *fid)
{
	struct alias *alias = tide_container(fid, struct alias, context.fid.fid);
	struct tide_domain *domain = alias->context.domain;

	if (tide_domain_inherited(domain))
		return 0;
	tide_domain_lock(domain);
	tide_list_unlink(&alias->member);
	tide_domain_unlock(domain);
	free(alias);
	return 0;
}

static int bind_alias(struct fid *fid, struct fid *other, uint64_t flags)
{
	return original_of(fid)->ops->bind(original_of(fid), other, flags);
}

static int control(struct fid *fid, int command, void *argument)
{
	struct tide_context *context = tide_context_of(fid);
	int ret;

	if (command == FI_ENABLE)
		return fi_control(original_of(fid), command, argument);
	tide_context_lock(context);
	ret = tide_context_control(context, command, argument);
	tide_context_unlock(context);
	return ret;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_alias,
	.bind = bind_alias,
	.control = control,
	.ops_open = tide_extension_open,
};

int tide_alias_open(struct tide_context *base, const struct fi_alias *request)
{
	struct alias *alias;
	int ret;

	if (!base->endpoint || base->fid.fid.fclass == FI_CLASS_SEP)
		return -FI_ENOSYS;
	if (!request || !request->fid)
		return -FI_EINVAL;
	alias = malloc(sizeof(*alias));
	if (!alias)
		return -FI_ENOMEM;
	alias->context = *base;
	alias->context.fid.fid.ops = fid_ops;
	tide_list_init(&alias->context.aliases);
	ret = request->flags ? tide_context_set_flags(&alias->context, request->flags) : 0;
	if (ret) {
		free(alias);
		return ret;
	}
	tide_list_append(&base->original->aliases, &alias->member);
	*request->fid = &alias->context.fid.fid;
	return 0;
}

void tide_aliases_update(struct tide_context *original)
{
	tide_list_each(struct alias, alias, &original->aliases, member) {
		alias->context.progress = original->progress;
		alias->context.tx_ctx = original->tx_ctx;
		alias->context.srx = original->srx;
		alias->context.options = original->options;
	}
}
